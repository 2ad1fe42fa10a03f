import pydantic_ai
import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.types import Command, interrupt

from palette import Ask
from tests import delegation
from tests.hosts.frameworks import Script, langchain_agent, pydantic_agent, search

GO = {"messages": [("user", "Go.")]}


async def test_approval_for_a_guard_answers_no_question_of_a_pydantic_ai_tool(runtime, load):
    def pay(ctx: pydantic_ai.RunContext) -> str:
        if not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired({"reason": "By card?"})
        return "paid"

    runtime.guard(lambda call: Ask("Sure?"))
    options = {"output_type": [str, pydantic_ai.DeferredToolRequests]}
    model, reasons = Script(("pay", {})), []
    agent = pydantic_agent(load(keep=["pay"]), model, hidden=[pay], options=options)
    result = await agent.run("Go.")
    while result.output != "done":
        reasons += [each["reason"] for each in result.output.metadata.values()]
        yes = pydantic_ai.DeferredToolResults(approvals=dict.fromkeys(result.output.metadata, True))
        result = await agent.run(message_history=result.all_messages(), deferred_tool_results=yes)
    assert reasons == ["Sure?", "By card?"] and model.steps[-1].result == "paid"


def test_approval_for_a_guard_outlasts_a_langchain_tools_own_interrupt(runtime, load):
    def pay() -> str:
        """Pay."""
        return f"paid {interrupt('How much?')}"

    runtime.guard(lambda call: Ask("Sure?"))
    model, saver = Script(("pay", {})), {"checkpointer": InMemorySaver()}
    graph = langchain_agent(load(keep=["pay"]), model, hidden=[pay], options=saver)
    for input in (GO, Command(resume={"decisions": [{"type": "approve"}]}), Command(resume=5)):
        graph.invoke(input, {"configurable": {"thread_id": "1"}})
    assert model.steps[-1].result == "paid 5"


async def test_a_pydantic_ai_run_beside_an_open_one_is_no_child(runtime, load):
    agent = pydantic_agent(load(), Script(("read", {})))
    parents = []
    runtime.signals.agent_created.connect(lambda _, agent: parents.append(agent.parent))
    async with agent, agent.iter("Go.") as open_run:
        async for _ in open_run:
            pass
        await agent.run("Go.")
    assert parents == [None, None]


def test_a_langchain_tool_may_interrupt_and_is_still_unlocked_afterwards(runtime, load):
    def pay() -> str:
        """Pay."""
        return f"paid {interrupt('How much?')}"

    model = Script(search("pay"), ("pay", {}))
    graph = langchain_agent(load(), model, hidden=[pay], options={"checkpointer": InMemorySaver()})
    thread = {"configurable": {"thread_id": "1"}}
    assert "__interrupt__" in graph.invoke(GO, thread)
    assert not [*runtime.agents]
    graph.invoke(Command(resume=5), thread)
    assert model.steps[-1].result == "paid 5"


def test_a_langchain_return_direct_tool_ends_the_run_only_when_it_runs(load):
    finish = tool("finish", description="Finish.", return_direct=True)(lambda: "the end")
    model = Script(("finish", {}), search("finish"), ("finish", {}))
    state = langchain_agent(load(), model, hidden=[finish]).invoke(GO)
    assert state["messages"][-1].content == "the end"


def test_a_langchain_run_past_its_recursion_limit_is_disposed(runtime, load):
    graph = langchain_agent(load(), Script(*[("read", {})] * 9))
    with pytest.raises(GraphRecursionError):
        graph.invoke(GO, {"recursion_limit": 4})
    assert not [*runtime.agents]


def delegating(framework, ran, **options):
    model = Script(("delegate", {"to": "manager"}))
    return framework(palette := delegation.worker(ran), model, options=options), palette.runtime


def test_a_guards_own_interrupt_does_not_answer_for_a_sub_agent_in_langchain():
    graph, runtime = delegating(langchain_agent, ran := [], checkpointer=InMemorySaver())

    def ask_first(call):
        if call.arguments == {"to": "manager"} and not call.resumed:
            interrupt("Delegate?")

    runtime.guard(ask_first)
    approve, reject = ({"decisions": [{"type": each}] * 2} for each in ("approve", "reject"))
    for input in (GO, Command(resume=approve), Command(resume=reject)):
        state = graph.invoke(input, {"configurable": {"thread_id": "1"}})
    assert state["messages"][-1].content == "done"
    assert sorted(ran) == ["note by ann", "note by bob"]


async def test_a_repeated_answer_does_not_reach_the_next_sub_agent_in_pydantic_ai():
    output_type = [str, pydantic_ai.DeferredToolRequests]
    agent, _ = delegating(pydantic_agent, ran := [], output_type=output_type)
    result = await agent.run("Go.")
    click = pydantic_ai.DeferredToolResults(approvals=dict.fromkeys(result.output.metadata, True))
    result = await agent.run(message_history=result.all_messages(), deferred_tool_results=click)
    with pytest.raises(pydantic_ai.UserError):
        await agent.run(message_history=result.all_messages(), deferred_tool_results=click)
    assert "refund by bob" not in ran
