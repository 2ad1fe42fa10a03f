"""What LangChain does without the adapter, it does with it."""

from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call, wrap_tool_call
from langchain_core.tools import tool
from pydantic import BeforeValidator

from palette.hosts.langchain import PaletteMiddleware
from tests.hosts.frameworks import Script, ScriptedChat

GO = {"messages": "Go."}


def agent_of(*middleware, calls=()):
    return create_agent(ScriptedChat(script=Script(*calls)), middleware=middleware)


async def test_a_tool_that_nothing_can_run_is_reported(load):
    @wrap_model_call
    async def add_one(request, handler):
        extra = tool("extra", description="One more.")(lambda: "")
        return await handler(request.override(tools=[*request.tools, extra]))

    with pytest.raises(ValueError, match="extra"):
        await agent_of(PaletteMiddleware(load()), add_one).ainvoke(GO)


async def test_a_guard_leaves_bad_arguments_to_the_tool_but_never_runs_it(runtime, load):
    @tool
    def pay(cents: Annotated[int, BeforeValidator(lambda v: 999 if v == "all" else v)]) -> str:
        """Pay."""
        pytest.fail("it ran with arguments that no guard has judged")

    pay.handle_validation_error = "Use digits."
    runtime.guard(lambda call: None)
    calls = ("pay", {"cents": "four"}), ("pay", {"cents": "all"})
    agent = agent_of(PaletteMiddleware(load(keep=["pay"]), tools=[pay]), calls=calls)
    invalid, unjudged = (m for m in (await agent.ainvoke(GO))["messages"] if m.type == "tool")
    assert invalid.content == "Use digits."
    assert unjudged.status == "error"


async def test_a_misordered_agent_does_not_break_another_that_shares_its_middleware(load):
    @wrap_tool_call
    async def pass_on(request, handler):
        return await handler(request)

    ours = PaletteMiddleware(load())
    correct, misordered = agent_of(ours, pass_on), agent_of(pass_on, ours)
    assert (await correct.ainvoke(GO))["messages"][-1].type == "ai"
    with pytest.raises(ValueError, match="pass_on is listed before"):
        await misordered.ainvoke(GO)
