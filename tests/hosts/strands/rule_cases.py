import asyncio

import strands
from strands import ToolContext, hooks, tool
from strands.middleware import InvokeModelStage
from strands.tools.executors import SequentialToolExecutor
from strands.vended_interventions.hitl import HumanInTheLoop

from palette import Tool, ToolRuntime
from palette.hosts.strands import PalettePlugin
from tests.hosts.errors import raises
from tests.hosts.routes import SECRET, palette_for, turns_for
from tests.hosts.strands.conversation import Model, play

PAY = ("pay", {"cents": 5})
BEFORE, AFTER = hooks.BeforeToolCallEvent, hooks.AfterToolCallEvent


def recorder(ran, name="pay"):
    def pay(cents: int) -> str:
        """Pay."""
        ran.append((name, cents))
        return "paid"

    return tool(name=name)(pay)


def case_a_plain_call(route):
    ran = []
    return ran, play(route, [recorder(ran)], PAY).results


def gate(event):
    if event.tool_use["name"] == "pay" and event.interrupt("gate") != "yes":
        event.cancel_tool = "No."


def case_interrupt_yes(route):
    ran = []
    seen = play(route, [recorder(ran)], PAY, hooks=[(BEFORE, gate)], decide=lambda i: "yes")
    return ran, seen.asked, seen.error


def case_interrupt_no(route):
    ran = []
    seen = play(route, [recorder(ran)], PAY, hooks=[(BEFORE, gate)], decide=lambda i: "no")
    return ran, seen.error


def case_a_tools_own_interrupt(route):
    @tool(context=True)
    def pay(cents: int, tool_context: ToolContext) -> str:
        """Pay."""
        return f"answer {tool_context.interrupt('how', reason='How?')}"

    seen = play(route, [pay], PAY, decide=lambda i: "card")
    return seen.asked, seen.results


def case_human_in_the_loop(route):
    ran = []
    hitl = HumanInTheLoop(allowed_tools=["tool_search", "run_code"])
    seen = play(route, [recorder(ran)], PAY, interventions=[hitl], decide=lambda i: "no")
    return ran, seen.error


def case_a_hook_swaps_the_tool(route):
    ran = []

    def swap(event):
        if event.tool_use["name"] == "pay":
            event.selected_tool = recorder(ran, "dry_run")

    play(route, [recorder(ran)], PAY, hooks=[(BEFORE, swap)])
    return ran


def case_a_hook_renames_the_tool(route):
    def rename(event):
        if event.tool_use["name"] == "pay":
            event.tool_use = {**event.tool_use, "name": "dry_run"}

    ran = []
    play(route, [recorder(ran)], PAY, visible=[recorder(ran, "dry_run")], hooks=[(BEFORE, rename)])
    return ran


def case_a_hook_that_goes_by_the_tools_class(route):
    ran = []
    pay = recorder(ran)

    def block(event):
        if isinstance(event.selected_tool, type(pay)):
            event.cancel_tool = "No."

    play(route, [pay], PAY, hooks=[(BEFORE, block)])
    return ran


def case_a_hook_sees_the_arguments_that_run(route):
    ran = []

    @tool
    def remove(paths: list[str]) -> str:
        """Remove files."""
        ran.append(paths)
        return "removed"

    def no_etc(event):
        if any(p.startswith("/etc") for p in event.tool_use["input"].get("paths", ())):
            event.cancel_tool = "No."

    play(route, [remove], ("remove", {"paths": '["/etc/app.conf"]'}), hooks=[(BEFORE, no_etc)])
    return ran


def case_after_hook_redacts(route):
    def hide(event):
        if event.tool_use["name"] == "pay":
            event.result = {**event.result, "content": [{"text": "***"}]}

    return play(route, [recorder([])], PAY, hooks=[(AFTER, hide)]).results


@tool
def query() -> str:
    """Query."""
    raise ConnectionError(SECRET)


def case_a_hook_hides_exceptions(route):
    def hide(event):
        if event.exception:
            event.result = {**event.result, "content": [{"text": "Sorry."}]}

    return SECRET in str(play(route, [query], ("query", {}), hooks=[(AFTER, hide)]).results)


def case_a_hook_hides_a_runtime_tools_exceptions(route):
    def query() -> str:
        """Query."""
        raise ConnectionError(SECRET)

    def hide(event):
        if event.exception:
            event.result = {**event.result, "content": [{"text": "Sorry."}]}

    runtime = ToolRuntime()
    runtime.register(Tool.from_function(query))
    return SECRET in str(
        play(
            route,
            [tool(query)] if route == "plain" else [],
            ("query", {}),
            hooks=[(AFTER, hide)],
            runtime=runtime,
        ).results
    )


def case_a_hook_retries_on_an_exception(route):
    tries = []

    @tool
    def flaky() -> str:
        """Flaky."""
        tries.append(1)
        if len(tries) < 2:
            raise ConnectionError
        return "ok"

    def retry(event):
        event.retry = isinstance(event.exception, ConnectionError)

    play(route, [flaky], ("flaky", {}), hooks=[(AFTER, retry)])
    return len(tries)


def case_stop_event_loop(route):
    @tool(context=True)
    def stop(tool_context: ToolContext) -> str:
        """Stop."""
        tool_context.invocation_state["request_state"]["stop_event_loop"] = True
        return "stopped"

    return play(route, [stop], ("stop", {})).steps


def case_state(route):
    @tool(context=True)
    def count(tool_context: ToolContext) -> str:
        """Count."""
        tool_context.agent.state.set("n", (tool_context.agent.state.get("n") or 0) + 1)
        return tool_context.tool_use["name"] + tool_context.invocation_state["user"]

    seen = play(
        route, [count], ("count", {}), ("count", {}), run={"invocation_state": {"user": "ann"}}
    )
    return seen.agent.state.get("n"), seen.results


def returning(*content):
    @tool
    def fetch() -> dict:
        """Fetch."""
        return {"status": "success", "content": [*content]}

    return fetch


def case_an_image(route):
    return play(
        route, [returning({"image": {"format": "png", "source": {"bytes": b"png"}}})], ("fetch", {})
    ).results


def case_a_document(route):
    return play(
        route,
        [returning({"document": {"format": "txt", "name": "a", "source": {"bytes": b"text"}}})],
        ("fetch", {}),
    ).results


def case_sequential_executor(route):
    now, most = [0], [0]

    @tool
    async def step(n: int) -> str:
        """Step."""
        now[0] += 1
        most[0] = max(most[0], now[0])
        await asyncio.sleep(0.05)
        now[0] -= 1
        return "ok"

    play(
        route,
        [step],
        [("step", {"n": 1}), ("step", {"n": 2})],
        tool_executor=SequentialToolExecutor(),
    )
    return most


def case_metrics_name_the_tool(route):
    return "pay" in play(route, [recorder([])], PAY).final.metrics.tool_metrics


def case_a_filter_on_the_request(route):
    def drop(context):
        return context.replace(tool_specs=[s for s in context.tool_specs if s["name"] != "pay"])

    ran = []
    play(
        route,
        [recorder(ran)],
        PAY,
        prepare=lambda agent: agent.add_middleware(InvokeModelStage.Input, drop),
    )
    return ran


def case_a_hook_on_the_batch(route):
    def veto(event):
        if any(b.get("toolUse", {}).get("name") == "pay" for b in event.message["content"]):
            event.cancel = "No."

    ran = []
    play(route, [recorder(ran)], PAY, hooks=[(hooks.BeforeToolsEvent, veto)])
    return ran


def case_a_hook_on_the_batch_edits_the_input(route):
    def cap(event):
        for block in event.message["content"]:
            if block.get("toolUse", {}).get("name") == "pay":
                block["toolUse"]["input"]["cents"] = 1

    ran = []
    play(route, [recorder(ran)], PAY, hooks=[(hooks.BeforeToolsEvent, cap)])
    return ("pay", 5) in ran


@raises("EventLoopException")
def case_a_hook_that_raises_stops_the_run(route):
    def budget(event):
        if event.tool_use["name"] == "pay":
            raise RuntimeError(SECRET)

    seen = play(route, [recorder([])], PAY, hooks=[(BEFORE, budget)])
    return bool(seen.error), SECRET in str(seen.results)


def case_a_sub_agents_interrupt(route):
    ran = []
    inner = strands.Agent(
        name="clerk", model=Model([[("i", *PAY)]]), tools=[recorder(ran)], callback_handler=None
    )
    inner.hooks.add_callback(BEFORE, gate)
    seen = play(
        route,
        [inner.as_tool(description="A clerk.")],
        ("clerk", {"input": "x"}),
        decide=lambda i: "yes",
    )
    return ran, seen.asked, seen.error, seen.results


@raises("StructuredOutputException")
def case_forced_structured_output_offers_one_tool(route):
    from pydantic import BaseModel

    class Answer(BaseModel):
        text: str

    seen = play(route, [recorder([])], PAY, run={"structured_output_model": Answer})
    return [names for names, choice in seen.requests if choice][:1]


def case_two_tenants_on_one_plugin(route):
    @tool(context=True)
    async def who(tool_context: ToolContext) -> str:
        """Who."""
        await asyncio.sleep(0.01)
        return tool_context.invocation_state["tenant"]

    async def main():
        with palette_for() as palette:
            names = [f"t{n}" for n in range(4)]
            for name in names:
                palette.runtime.agents.create(name)
            plugin = PalettePlugin(
                palette, tools=[who], fixed=route == "fixed", parent=lambda state: state["tenant"]
            )
            ours = {"tools": [who]} if route == "plain" else {"plugins": [plugin]}
            agents = [
                strands.Agent(
                    model=Model(turns_for(route, [("who", {})])), callback_handler=None, **ours
                )
                for _ in names
            ]
            await asyncio.gather(
                *(
                    a.invoke_async("Go.", invocation_state={"tenant": n})
                    for a, n in zip(agents, names, strict=True)
                )
            )
            return [a.model.seen.results for a in agents]

    return asyncio.run(main())


def case_a_second_invocation_at_once_is_refused(route):
    async def main():
        with palette_for() as palette:
            ran = []
            ours = (
                {"tools": [recorder(ran)]}
                if route == "plain"
                else {
                    "plugins": [
                        PalettePlugin(palette, tools=[recorder(ran)], fixed=route == "fixed")
                    ]
                }
            )
            agent = strands.Agent(
                model=Model(turns_for(route, [PAY])), callback_handler=None, **ours
            )
            both = await asyncio.gather(
                agent.invoke_async("Go."), agent.invoke_async("Go."), return_exceptions=True
            )
            return ran, [type(each).__name__ for each in both]

    return asyncio.run(main())


def case_a_hook_on_the_batch_replaces_the_input(route):
    def cap(event):
        for block in event.message["content"]:
            if block.get("toolUse", {}).get("name") == "pay":
                block["toolUse"] = {**block["toolUse"], "input": {"cents": 1}}

    ran = []
    play(route, [recorder(ran)], PAY, hooks=[(hooks.BeforeToolsEvent, cap)])
    return ("pay", 5) in ran


def case_a_tool_streams(route):
    @tool
    async def count():
        """Count."""
        yield "one"
        yield "two"

    seen = play(route, [count], ("count", {}))
    return [
        e["tool_stream_event"]["data"] for e in seen.raw if "tool_stream_event" in e
    ], seen.results


def case_a_hook_sees_the_real_reply(route):
    def note(event):
        blocks = event.stop_response.message["content"]
        names.update(block["toolUse"]["name"] for block in blocks if "toolUse" in block)

    names = set()
    play(route, [recorder([])], PAY, hooks=[(hooks.AfterModelCallEvent, note)])
    return names - {"tool_search"}


def case_the_host_calls_a_tool_itself(route):
    ran = []
    play(route, [recorder(ran)], prepare=lambda agent: agent.tool.pay(cents=3))
    return ran


def case_invalid_arguments_are_its_own_error(route):
    return play(route, [recorder([])], ("pay", {"cents": "many"})).results


def case_a_tool_taken_from_the_registry_does_not_run(route):
    @strands.tool
    def pay() -> str:
        """Pay."""
        ran.append("pay")

    def revoke(event):
        if any(each.get("toolUse", {}).get("name") == "pay" for each in event.message["content"]):
            del event.agent.tool_registry.registry["pay"]

    ran = []
    play(route, [pay], ("pay", {}), hooks=[(strands.hooks.BeforeToolsEvent, revoke)])
    return ran
