import asyncio
import operator
from dataclasses import replace
from typing import Annotated

from langchain.agents import AgentState
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
    wrap_model_call,
    wrap_tool_call,
)
from langchain.tools import ToolRuntime as GraphRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool, ToolException, tool
from langgraph.types import Command, interrupt

from tests.hosts.errors import raises
from tests.hosts.langchain.conversation import Model, build, play
from tests.hosts.routes import SECRET, Seen, palette_for, turns_for

PAY = ("pay", {"cents": 5})


def recorder(ran, **options):
    def pay(cents: int) -> str:
        """Pay."""
        ran.append(cents)
        return "paid"

    return tool(**options)(pay)


def query() -> str:
    """Query."""
    raise ConnectionError(SECRET)


def case_a_plain_call(route):
    ran = []
    return ran, play(route, [recorder(ran)], PAY).results


def case_approval_edit(route):
    ran = []
    edit = {"decisions": [{"type": "edit", "edited_action": {"name": "pay", "args": {"cents": 1}}}]}
    seen = play(
        route,
        [recorder(ran)],
        PAY,
        after=[HumanInTheLoopMiddleware({"pay": True})],
        decide=lambda _: edit,
    )
    return ran, seen.asked


def case_approval_no(route):
    ran = []
    play(
        route,
        [recorder(ran)],
        PAY,
        after=[HumanInTheLoopMiddleware({"pay": True})],
        decide=lambda _: {"decisions": [{"type": "reject"}]},
    )
    return ran


def case_a_command_updates_the_state(route):
    class State(AgentState):
        cart: Annotated[list, operator.add]

    @tool
    def add(item: str, runtime: GraphRuntime) -> Command:
        """Add to the cart."""
        return Command(
            update={
                "cart": [item],
                "messages": [ToolMessage("added", tool_call_id=runtime.tool_call_id)],
            }
        )

    seen = play(route, [add], ("add", {"item": "glue"}), state_schema=State)
    return seen.raw["cart"], seen.results


def case_return_direct(route):
    return play(route, [recorder([], return_direct=True)], PAY).final


def case_artifact(route):
    @tool(response_format="content_and_artifact")
    def chart() -> tuple:
        """Chart."""
        return "drawn", {"rows": 3}

    return [
        m.artifact
        for m in play(route, [chart], ("chart", {})).raw["messages"]
        if getattr(m, "artifact", None)
    ]


@raises("ConnectionError")
def case_an_unhandled_error_ends_the_run_unseen(route):
    seen = play(route, [tool(query)], ("query", {}))
    return seen.error, SECRET in str(seen.results)


def hiding():
    @wrap_tool_call
    async def hide(request, handler):
        try:
            return await handler(request)
        except ConnectionError:
            return ToolMessage("Sorry.", tool_call_id=request.tool_call["id"])

    return hide


def case_a_wrapper_hides_errors(route):
    return SECRET in str(play(route, [tool(query)], ("query", {}), after=[hiding()]).results)


def case_retry_middleware(route):
    tries = []

    @tool
    def flaky() -> str:
        """Flaky."""
        tries.append(1)
        if len(tries) < 2:
            raise ConnectionError
        return "ok"

    return play(
        route, [flaky], ("flaky", {}), after=[ToolRetryMiddleware(initial_delay=0)]
    ).results, len(tries)


def case_call_limit(route):
    ran = []
    play(
        route,
        [recorder(ran)],
        PAY,
        PAY,
        PAY,
        after=[ToolCallLimitMiddleware(tool_name="pay", run_limit=2)],
    )
    return len(ran) <= 2


def vetoing():
    @wrap_model_call
    async def veto(request, handler):
        response = await handler(request)
        if any(call["name"] == "pay" for call in response.result[0].tool_calls):
            return replace(response, result=[AIMessage("Refused.")])
        return response

    return veto


def case_a_veto_listed_after_palette(route):
    ran = []
    play(route, [recorder(ran)], PAY, after=[vetoing()])
    return ran


def case_a_veto_listed_before_palette(route):
    ran = []
    play(route, [recorder(ran)], PAY, before=[vetoing()])
    return ran


def case_a_wrapper_sees_the_arguments_that_run(route):
    ran = []

    @tool
    def remove(paths: list[str]) -> str:
        """Remove files."""
        ran.append(paths)
        return "removed"

    @wrap_tool_call
    async def no_etc(request, handler):
        if any(p.startswith("/etc") for p in request.tool_call["args"].get("paths", ())):
            return ToolMessage("No.", tool_call_id=request.tool_call["id"])
        return await handler(request)

    play(route, [remove], ("remove", {"paths": '["/etc/app.conf"]'}), after=[no_etc])
    return ran


def case_two_tenants_at_once(route):
    @tool
    async def who(runtime: GraphRuntime) -> str:
        """Who."""
        await asyncio.sleep(0.01)
        return runtime.context

    async def main():
        with palette_for() as palette:
            names = [f"t{n}" for n in range(4)]
            for name in names:
                palette.runtime.agents.create(name)
            graph = build(
                route, palette, [who], [("who", {})], Seen(), parent=lambda context: context
            )
            states = await asyncio.gather(
                *(
                    graph.ainvoke(
                        {"messages": [("user", "Go.")]},
                        {"configurable": {"thread_id": n}},
                        context=n,
                    )
                    for n in names
                )
            )
            return [state["messages"][-2].content for state in states]

    return asyncio.run(main())


def case_a_later_middleware_gets_the_very_tool_and_model(route):
    @wrap_tool_call
    async def note_tool(request, handler):
        noted.add(request.tool is pay or request.tool_call["name"] == "tool_search")
        return await handler(request)

    @wrap_model_call
    async def note_model(request, handler):
        noted.add(isinstance(request.model, Model) and any(t is pay for t in request.tools))
        return await handler(request)

    pay, noted = recorder([]), set()
    play(route, [pay], PAY, after=[note_tool, note_model])
    return noted


def case_a_later_middleware_picks_another_model(route):
    @wrap_model_call
    async def switch(request, handler):
        return await handler(request.override(model=other))

    ran, other = [], Model(turns=turns_for(route, [("pay", {"cents": 7})]), seen=Seen())
    play(route, [recorder(ran)], PAY, after=[switch])
    return ran, route == "plain" or "pay" not in other.seen.requests[0][0]


def case_a_later_filter_hides_a_tool(route):
    @wrap_model_call
    async def drop(request, handler):
        return await handler(request.override(tools=[t for t in request.tools if t.name != "pay"]))

    ran = []
    seen = play(route, [recorder(ran)], PAY, after=[drop])
    return ran, "Pay." in str(seen.raw), any("pay" in names for names, _ in seen.requests)


def case_a_tool_choice_by_name_is_declared(route):
    @wrap_model_call
    async def force(request, handler):
        return await handler(request.override(tool_choice="pay"))

    names, options = play(route, [recorder([])], after=[force]).requests[0]
    return "pay" in names, options


def case_a_tools_own_interrupt(route):
    @tool
    def pay(cents: int) -> str:
        """Pay."""
        return f"by {interrupt('How?')}"

    return play(route, [pay], PAY, decide=lambda _: "card").results


def case_invalid_arguments_are_its_own_error(route):
    return play(route, [recorder([])], ("pay", {"cents": "many"})).results


def case_a_tools_own_error_handler(route):
    def refuse() -> str:
        """Refuse."""
        raise ToolException("No such order.")

    refusing = StructuredTool.from_function(refuse, handle_tool_error=True)
    return play(route, [refusing], ("refuse", {})).results
