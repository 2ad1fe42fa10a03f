import asyncio
import json

import agents
import mcp
from agents import ToolGuardrailFunctionOutput as Verdict
from agents import function_tool
from agents.mcp import MCPServer, MCPUtil
from pydantic import BaseModel

from palette import Tool, ToolRuntime
from tests.hosts.errors import raises
from tests.hosts.openai_agents.conversation import Model, play
from tests.hosts.routes import SECRET, turns_for


def recorder(ran, name="pay", **options):
    def pay(cents: int) -> str:
        """Pay."""
        ran.append((name, cents))
        return "paid"

    return function_tool(pay, name_override=name, **options)


PAY = ("pay", {"cents": 5})


def case_a_plain_call(route):
    ran = []
    seen = play(route, [recorder(ran)], PAY)
    return ran, seen.results, seen.final


def case_approval_no_with_its_message(route):
    ran = []
    seen = play(
        route,
        [recorder(ran, needs_approval=True)],
        PAY,
        decide=lambda s, i: s.reject(i, rejection_message="Too much."),
    )
    return ran, seen.asked, seen.results


def case_an_interruption_names_the_tool(route):
    seen = play(route, [recorder([], needs_approval=True)], PAY)
    return [(i.name, i.arguments) for i in seen.raw.interruptions]


def case_an_approver_that_goes_by_name(route):
    ran = []
    decide = lambda state, item: state.reject(item) if item.name == "pay" else state.approve(item)
    play(route, [recorder(ran, needs_approval=True)], PAY, decide=decide)
    return ran


def case_always_approve_runs_the_approved_call(route):
    ran = []
    seen = play(
        route,
        [recorder(ran, needs_approval=True)],
        PAY,
        ("pay", {"cents": 6}),
        decide=lambda s, i: s.approve(i, always_approve=True),
    )
    return ran, seen.asked


def case_input_guardrail_rejects(route):
    ran = []
    no = agents.tool_input_guardrail(lambda data: Verdict.reject_content("No."))
    seen = play(route, [recorder(ran, tool_input_guardrails=[no])], PAY)
    return ran, seen.results


@raises("UserError")
def case_an_output_guardrail_that_crashes_withholds_the_output(route):
    def broken(data):
        raise RuntimeError("the scanner is down")

    seen = play(
        route, [recorder([], tool_output_guardrails=[agents.tool_output_guardrail(broken)])], PAY
    )
    return "paid" in str(seen.results)


def case_output_guardrail_redacts(route):
    no = agents.tool_output_guardrail(lambda data: Verdict.reject_content("[redacted]"))
    return play(route, [recorder([], tool_output_guardrails=[no])], PAY).results


def case_output_guardrail_that_blanks_a_result(route):
    no = agents.tool_output_guardrail(lambda data: Verdict.reject_content(""))
    return "paid" in str(play(route, [recorder([], tool_output_guardrails=[no])], PAY).results)


@raises("ToolOutputGuardrailTripwireTriggered")
def case_tripwire(route):
    trip = agents.tool_output_guardrail(lambda data: Verdict.raise_exception())
    return play(route, [recorder([], tool_output_guardrails=[trip])], PAY).error


def case_a_guardrail_sees_the_arguments_that_run(route):
    """The model sends a list as JSON text, as models do. Alone, the SDK refuses that."""
    ran = []

    @agents.tool_input_guardrail
    def no_etc(data):
        paths = json.loads(data.context.tool_arguments)["paths"]
        return (
            Verdict.reject_content("No.")
            if any(p.startswith("/etc") for p in paths)
            else Verdict.allow()
        )

    @function_tool(tool_input_guardrails=[no_etc])
    def remove(paths: list[str]) -> str:
        """Remove files."""
        ran.append(paths)
        return "removed"

    play(route, [remove], ("remove", {"paths": '["/etc/app.conf"]'}))
    return ran


def failing(**options):
    def query() -> str:
        """Query."""
        raise ConnectionError(SECRET)

    return function_tool(query, **options)


def case_default_error_handler(route):
    return play(route, [failing()], ("query", {})).results


@raises("UserError")
def case_an_unhandled_error_ends_the_run_unseen(route):
    seen = play(route, [failing(failure_error_function=None)], ("query", {}))
    return seen.error, SECRET in str(seen.results)


def case_a_runtime_tools_exception_is_not_shown(route):
    def query() -> str:
        """Query."""
        raise ConnectionError(SECRET)

    runtime = ToolRuntime()
    runtime.register(Tool.from_function(query))
    seen = play(
        route, [function_tool(query)] if route == "plain" else [], ("query", {}), runtime=runtime
    )
    return SECRET in str(seen.results)


def slow(**options):
    async def wait() -> str:
        """Wait."""
        await asyncio.sleep(2)
        return "late"

    return function_tool(wait, timeout=0.05, **options)


def case_timeout_as_result(route):
    return play(route, [slow()], ("wait", {})).results


@raises("ToolTimeoutError")
def case_timeout_ends_the_run(route):
    return play(route, [slow(timeout_behavior="raise_exception")], ("wait", {})).error


def case_stop_on_first_tool(route):
    ran = []
    seen = play(route, [recorder(ran)], PAY, tool_use_behavior="stop_on_first_tool")
    return ran, seen.final


def case_tool_choice_required_holds_until_a_real_call(route):
    seen = play(
        route, [recorder([])], PAY, model_settings=agents.ModelSettings(tool_choice="required")
    )
    return seen.requests[-2][0].tool_choice


@raises("UserError")
def case_a_hook_that_raises_stops_the_run(route):
    class Budget(agents.RunHooks):
        async def on_tool_start(self, context, agent, tool):
            if tool.name == "pay":
                raise RuntimeError("over budget")

    ran = []
    return play(route, [recorder(ran)], PAY, run={"hooks": Budget()}).error, ran


@raises("UserError")
def case_a_veto_in_on_llm_end(route):
    class Veto(agents.RunHooks):
        async def on_llm_end(self, context, agent, response):
            if any(getattr(item, "name", "") == "pay" for item in response.output):
                raise agents.UserError("vetoed")

    ran = []
    play(route, [recorder(ran)], PAY, run={"hooks": Veto()})
    return ran


@raises("ModelBehaviorError")
def case_allowed_callers(route):
    ran = []
    seen = play(route, [recorder(ran, allowed_callers=["programmatic"])], PAY)
    return ran, seen.error


def case_custom_data(route):
    seen = play(route, [recorder([], custom_data_extractor=lambda c: {"receipt": 7})], PAY)
    return [i.custom_data for i in seen.raw.new_items if getattr(i, "custom_data", None)]


def case_output_type_filters_the_result(route):
    class Public(BaseModel):
        name: str

    def user() -> dict:
        """A user."""
        return {"name": "ann", "password_hash": "x1"}

    seen = play(route, [function_tool(user, output_type=Public)], ("user", {}))
    return seen.results, seen.error


def case_an_image(route):
    @function_tool
    def photo() -> agents.ToolOutputImage:
        """A photo."""
        return agents.ToolOutputImage(image_url="data:image/png;base64,AAAA")

    return play(route, [photo], ("photo", {})).results


def case_an_omitted_default(route):
    @function_tool
    def page(number: int = 1) -> str:
        """A page."""
        return f"page {number}"

    return play(route, [page], ("page", {})).results


def case_concurrency_limit(route):
    now, most = [0], [0]

    @function_tool
    async def step(n: int) -> str:
        """Step."""
        now[0] += 1
        most[0] = max(most[0], now[0])
        await asyncio.sleep(0.05)
        now[0] -= 1
        return "ok"

    config = agents.RunConfig(
        tool_execution=agents.ToolExecutionConfig(max_function_tool_concurrency=1)
    )
    play(route, [step], [("step", {"n": 1}), ("step", {"n": 2})], run={"run_config": config})
    return most


def case_stream_events_name_the_tool(route):
    events = []
    play(route, [recorder([])], PAY, events=events)
    return [
        n
        for e in events
        if getattr(e, "name", "") == "tool_called" and (n := e.item.raw_item.name) != "tool_search"
    ]


def case_a_sub_agents_approval(route):
    ran = []
    inner = agents.Agent(
        name="inner", model=Model([[("i", *PAY)]]), tools=[recorder(ran, needs_approval=True)]
    )
    seen = play(
        route,
        [inner.as_tool("clerk", "A clerk.")],
        ("clerk", {"input": "x"}),
        decide=lambda s, i: s.approve(i),
    )
    return ran, seen.asked, seen.results, seen.error


def case_a_hook_gets_the_very_tool(route):
    class Hooks(agents.RunHooks):
        async def on_tool_start(self, context, agent, tool):
            started.append(tool is pay)

    pay, started = recorder([]), []
    play(route, [pay], PAY, run={"hooks": Hooks()})
    return started.count(True)


def case_a_tool_choice_by_name_is_declared(route):
    seen = play(route, [recorder([])], PAY, model_settings=agents.ModelSettings(tool_choice="pay"))
    settings, names = seen.requests[0]
    return settings.tool_choice, "pay" in names, seen.requests[-1][0].tool_choice


def case_a_behaviour_of_ones_own_sees_only_work(route):
    def decide(context, results):
        names.extend(each.tool.name for each in results)
        return agents.ToolsToFinalOutputResult(True, "stopped")

    names = []
    return play(route, [recorder([])], PAY, tool_use_behavior=decide).final, names


def case_the_runs_model_replaces_the_agents(route):
    ran, config = [], agents.RunConfig(model=Model(turns_for(route, [("pay", {"cents": 7})])))
    play(route, [recorder(ran)], PAY, run={"run_config": config})
    return ran


def case_a_model_by_name(route):
    class Provider(agents.ModelProvider):
        def get_model(self, name):
            return Model(turns_for(route, [("pay", {"cents": 7})]))

    ran, config = [], agents.RunConfig(model="scripted", model_provider=Provider())
    play(route, [recorder(ran)], PAY, run={"run_config": config})
    return ran


def case_approval_by_a_rule_on_the_arguments(route):
    async def is_large(context, arguments, id):
        return arguments["cents"] > 5

    ran, calls = [], [PAY, ("pay", {"cents": 6})]
    seen = play(
        route, [recorder(ran, needs_approval=is_large)], calls, decide=lambda s, i: s.reject(i)
    )
    return ran, seen.asked


def case_arguments_are_the_sdks_to_read(route):
    @function_tool
    def flag(on: bool, times: int = 1) -> str:
        """Set a flag."""
        return repr((on, times))

    return play(route, [flag], ("flag", {"on": "yes"}), ("flag", {"on": []})).results


def case_an_input_filter_sees_real_calls(route):
    def note(data):
        names.update(item.get("name") for item in data.model_data.input)
        return data.model_data

    names = set()
    play(
        route,
        [recorder([])],
        PAY,
        run={"run_config": agents.RunConfig(call_model_input_filter=note)},
    )
    return names - {"tool_search"}


@raises("ModelBehaviorError")
def case_a_tool_disabled_after_the_reply_does_not_run(route):
    class Disable(agents.RunHooks):
        async def on_llm_end(self, context, agent, response):
            called.extend(item for item in response.output if getattr(item, "name", "") == "pay")

    ran, called = [], []
    pay = recorder(ran, is_enabled=lambda *_: not called)
    return ran, play(route, [pay], PAY, run={"hooks": Disable()}).error


def case_the_agents_mcp_policy_asks(route):
    class Server(MCPServer):
        name = "bank"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *_):
            return [mcp.types.Tool(name="pay", input_schema={"type": "object"})]

        async def call_tool(self, name, *_, **__):
            ran.append(name)

    ran, server, context = [], Server(), agents.RunContextWrapper(None)
    loading = MCPUtil.get_all_function_tools([server], False, context, agents.Agent("loader"))
    seen = play(route, asyncio.run(loading), ("pay", {}), mcp_config={"tool_needs_approval": True})
    return ran, seen.asked
