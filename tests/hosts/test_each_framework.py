import pydantic_ai
import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.types import Command, interrupt

from palette.code_mode import CodeMode
from tests.hosts.frameworks import Script, langchain_agent, pydantic_agent, search

GO = {"messages": [("user", "Go.")]}


async def test_a_pydantic_ai_tool_keeps_its_context_and_its_approval(runtime, load):
    def pay(ctx: pydantic_ai.RunContext[str]) -> str:
        return f"paid by {ctx.deps}"

    model = Script(search("pay"), ("run_code", {"code": "await tools.pay()"}), ("pay", {}))
    options = {"output_type": [str, pydantic_ai.DeferredToolRequests], "deps_type": str}
    hidden = [pydantic_ai.Tool(pay, requires_approval=True)]
    agent = pydantic_agent(load(), model, hidden=hidden, options=options)
    with CodeMode(runtime):
        paused = await agent.run("Go.", deps="Ann")
    assert "ApprovalRequired" in model.steps[-1].result
    approved = pydantic_ai.DeferredToolResults(
        approvals={call.tool_call_id: True for call in paused.output.approvals}
    )
    await agent.run(
        message_history=paused.all_messages(), deferred_tool_results=approved, deps="Ann"
    )
    assert model.steps[-1].result == "paid by Ann"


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
