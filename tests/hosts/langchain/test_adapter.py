"""What LangChain applies to a direct call, it applies through `tool_call`."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
    wrap_model_call,
    wrap_tool_call,
)
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

import palette
from palette import Ask
from palette.hosts.langchain import PaletteMiddleware
from tests.helpers import tool
from tests.hosts.frameworks import Script, ScriptedChat, search
from tests.hosts.script import ROUTES

GO = {"messages": [("user", "Go.")]}
THREAD = {"configurable": {"thread_id": "1"}}


def decide(type, **more):
    return Command(resume={"decisions": [{"type": type, **more}]})


class Bench:
    def __init__(self, palette, route, side):
        self.palette, self.route, self.side, self.call = palette, route, side, ROUTES[route]
        self.ran = []

    def pay(self, cents: int = 100) -> str:
        """Pay."""
        self.ran.append(cents)
        return "paid"

    def graph(self, *turns, policy=(), own=None):
        self.model = Script(*turns)
        ours = PaletteMiddleware(
            self.palette, tools=own or [self.pay], fixed=self.route != "direct"
        )
        middleware = [*policy, ours] if self.side == "before" else [ours, *policy]
        model = ScriptedChat(script=self.model)
        return create_agent(model, middleware=middleware, checkpointer=InMemorySaver())


@pytest.fixture(params=["direct", "tool_call"])
def route(request):
    return request.param


@pytest.fixture(params=["before", "after"])
def side(request):
    """Where the other middleware is listed."""
    return request.param


@pytest.fixture
def runtime(runtime, side):
    return palette.ToolRuntime() if side == "before" else runtime


@pytest.fixture
def bench(runtime, load, route, side):
    yield Bench(load(always_visible=[]), route, side)
    assert not [*runtime.agents]


WITH_RUNTIME_TOOLS = pytest.mark.parametrize("side", ["after"])


@pytest.mark.parametrize("side", ["before"])
@pytest.mark.parametrize("hook", [wrap_model_call, wrap_tool_call])
def test_earlier_middleware_that_would_miss_a_runtime_tool_is_refused(runtime, bench, hook):
    runtime.register(tool("wire"))
    graph = bench.graph(policy=[hook(lambda request, handler: handler(request))])
    with pytest.raises(ValueError, match="List PaletteMiddleware first"):
        graph.invoke(GO, THREAD)
    assert not bench.model.steps


@WITH_RUNTIME_TOOLS
@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize("name", ["pay", "wire"])
def test_human_approval_sees_the_real_name(runtime, bench, name, mode):
    runtime.register(tool("wire", handler=lambda call: bench.pay()))
    review = HumanInTheLoopMiddleware({name: True}, interrupt_mode=mode)
    graph = bench.graph(search(name, "read"), bench.call("read"), bench.call(name), policy=[review])
    state = graph.invoke(GO, THREAD)
    assert not bench.ran and bench.model.steps[2].result == "ran read"
    assert f"'name': '{name}'" in str(state["__interrupt__"])
    yes = decide("approve") if mode == "batched" else Command(resume={"type": "approve"})
    graph.invoke(yes, THREAD)
    assert bench.ran == [100]


@WITH_RUNTIME_TOOLS
@pytest.mark.parametrize("name", ["pay", "bash"])
async def test_a_tool_call_wrapper_sees_the_real_name(bench, name):
    @wrap_tool_call
    async def deny(request, handler):
        if request.tool_call["name"] != name:
            return await handler(request)
        return ToolMessage("Not today.", tool_call_id=request.tool_call["id"], status="error")

    await bench.graph(search(name), bench.call(name), policy=[deny]).ainvoke(GO, THREAD)
    assert "Not today." in bench.model.steps[-1].result and not bench.ran


def test_a_call_limit_counts_the_real_tool(bench):
    limit = ToolCallLimitMiddleware(tool_name="pay", run_limit=1)
    bench.graph(search("pay"), *[bench.call("pay")] * 3, policy=[limit]).invoke(GO, THREAD)
    assert len(bench.ran) == 1


def test_retries_apply_and_the_tool_gets_what_the_graph_injects(bench):
    def pay(runtime: ToolRuntime) -> str:
        """Pay."""
        bench.ran.append(len(runtime.state["messages"]))
        return f"paid at try {1 // (len(bench.ran) - 1) + 1}"

    retry = ToolRetryMiddleware(tools=["pay"], initial_delay=0)
    bench.graph(search("pay"), bench.call("pay"), policy=[retry], own=[pay]).invoke(GO, THREAD)
    assert bench.model.steps[-1].result == "paid at try 2"


def test_return_direct_ends_the_run(bench):
    finish = langchain_tool("finish", description="Finish.", return_direct=True)(lambda: "the end")
    state = bench.graph(search("finish"), bench.call("finish"), own=[finish]).invoke(GO, THREAD)
    assert state["messages"][-1].content == "the end"


@pytest.mark.parametrize("side", ["before"])
def test_a_tool_that_earlier_middleware_drops_is_neither_found_nor_run(bench):
    @wrap_model_call
    def drop(request, handler):
        return handler(request.override(tools=[t for t in request.tools if t.name != "pay"]))

    bench.graph(search("pay"), bench.call("pay"), policy=[drop]).invoke(GO, THREAD)
    assert "No tool is named: pay" in bench.model.steps[1].result and not bench.ran


@WITH_RUNTIME_TOOLS
def test_a_direct_tool_that_later_middleware_leaves_out_still_runs(load):
    @wrap_model_call
    def drop(request, handler):
        return handler(request.override(tools=[t for t in request.tools if t.name != "clock"]))

    def clock() -> str:
        """Tell the time."""
        return "noon"

    model, middleware = Script(("clock", {})), [PaletteMiddleware(load()), drop]
    create_agent(ScriptedChat(script=model), [clock], middleware=middleware).invoke(GO)
    assert model.steps[-1].result == "noon"


def test_guards_see_a_reviewers_edit(runtime, bench):
    runtime.guard(lambda call: "too much" if call.arguments.get("cents") == 999 else None)
    review = HumanInTheLoopMiddleware({"pay": True})
    graph = bench.graph(search("pay"), bench.call("pay"), policy=[review])
    graph.invoke(GO, THREAD)
    graph.invoke(decide("edit", edited_action={"name": "pay", "args": {"cents": 999}}), THREAD)
    assert "too much" in bench.model.steps[-1].result and not bench.ran


@pytest.mark.parametrize(
    ("answer", "ran"),
    [
        (decide("approve"), [5]),
        (decide("edit", edited_action={"name": "pay", "args": {"cents": 1}}), [1]),
        (decide("reject", message="No."), []),
        (Command(resume="yes"), []),
    ],
)
def test_a_guards_request_is_answered_like_human_in_the_loop_middleware(
    runtime, bench, answer, ran
):
    runtime.guard(lambda call: Ask("Sure?") if call.name == "pay" else None)
    graph = bench.graph(search("pay"), bench.call("pay", cents=5))
    [pause] = graph.invoke(GO, THREAD)["__interrupt__"]
    action = {"name": "pay", "args": {"cents": 5}, "description": "Sure?"}
    assert pause.value["action_requests"] == [action]
    graph.invoke(answer, THREAD)
    assert bench.ran == ran


@pytest.mark.parametrize("answer", ["yes", "no"])
def test_an_interrupt_in_a_guard_pauses(runtime, bench, answer, caplog):
    runtime.guard(lambda call: "no" if call.name == "pay" and interrupt("Sure?") == "no" else None)
    graph = bench.graph(search("pay"), bench.call("pay"))
    assert graph.invoke(GO, THREAD)["__interrupt__"][0].value == "Sure?"
    graph.invoke(Command(resume=answer), THREAD)
    assert len(bench.ran) == (answer == "yes") and not caplog.records


def test_guards_judge_a_tool_that_middleware_has_copied(runtime, bench):
    copying = wrap_tool_call(
        lambda request, go: go(request.override(tool=request.tool and request.tool.model_copy()))
    )
    runtime.guard(lambda call: "too much" if call.arguments.get("cents", 0) > 5 else None)
    calls = bench.call("pay", cents=9), bench.call("pay", cents=1)
    bench.graph(search("pay"), *calls, policy=[copying]).invoke(GO, THREAD)
    assert bench.ran == [1]


@WITH_RUNTIME_TOOLS
def test_a_skill_keeps_its_artifact_and_brings_its_tools(runtime, bench):
    @langchain_tool(response_format="content_and_artifact")
    def skill():
        """Load a skill."""
        bench.palette.unlock(runtime.current_call.agent, ["bash"])
        return "Use bash.", {"id": 1}

    state = bench.graph(search("skill"), bench.call("skill"), own=[skill]).invoke(GO, THREAD)
    last = bench.model.steps[-1]
    assert state["messages"][-2].artifact == {"id": 1}
    assert "bash" in last.tools or "Run a shell command." in last.result
