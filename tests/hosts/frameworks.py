"""Pydantic AI and LangChain with a scripted model, for tests that need their own options."""

import pydantic_ai
from langchain.agents import create_agent
from langchain_core.messages import messages_from_dict, messages_to_dict
from pydantic_ai.messages import ModelMessagesTypeAdapter

from palette.hosts.langchain import PaletteMiddleware
from palette.hosts.pydantic_ai import PaletteCapability
from palette.testing.drivers.langchain import ScriptedChat
from palette.testing.drivers.pydantic_ai import scripted as pydantic_model
from tests.hosts.script import Script, search

__all__ = ["Script", "ScriptedChat", "pydantic_model", "search"]


def pydantic_agent(palette, model, plain=(), hidden=(), options=None, **settings):
    ours = PaletteCapability(palette, toolsets=[pydantic_ai.FunctionToolset(hidden)], **settings)
    return pydantic_ai.Agent(
        pydantic_model(model), tools=plain, capabilities=[ours], **options or {}
    )


async def run_pydantic_ai(palette, model, history=None, **settings):
    """Returns the history, as it would be stored."""
    result = await pydantic_agent(palette, model, **settings).run(
        "Go.",
        message_history=history and ModelMessagesTypeAdapter.validate_json(history),
        usage_limits=pydantic_ai.UsageLimits(request_limit=None),
    )
    return result.all_messages_json()


def langchain_agent(palette, model, plain=(), hidden=(), options=None, **settings):
    middleware = PaletteMiddleware(palette, tools=hidden, **settings)
    return create_agent(ScriptedChat(script=model), plain, middleware=[middleware], **options or {})


def _input(history):
    return {"messages": [*messages_from_dict(history or []), ("user", "Go.")]}


async def run_langchain(palette, model, history=None, **settings):
    state = await langchain_agent(palette, model, **settings).ainvoke(_input(history))
    return messages_to_dict(state["messages"])
