"""Each real framework with a scripted model: an async function from a `Step` to the next calls."""

import asyncio
from itertools import count
from typing import Any, NamedTuple

import pydantic_ai
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, messages_from_dict, messages_to_dict
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.function import FunctionModel

from palette.hosts.langchain import PaletteMiddleware
from palette.hosts.pydantic_ai import PaletteToolset

_ids = (f"call_{number}" for number in count())


class Step(NamedTuple):
    tools: list[str]
    system: str
    result: str
    """Of the last call."""


class Script:
    """Plays turns, each a call or a list of calls, then ends. Keeps the steps that it was shown."""

    def __init__(self, *turns):
        self.turns = [*turns]
        self.steps = []

    async def __call__(self, step):
        self.steps.append(step)
        turn = self.turns.pop(0) if self.turns else []
        turn = turn(step) if callable(turn) else turn
        return turn if isinstance(turn, list) else [turn]


def pydantic_model(model):
    async def respond(messages, info):
        # The framework may follow the results with its own notice of new tools.
        answers = [part for part in messages[-1].parts if hasattr(part, "tool_call_id")]
        result = str(answers[-1].content) if answers else ""
        calls = await model(Step([t.name for t in info.function_tools], info.instructions, result))
        parts = [pydantic_ai.ToolCallPart(name, given, next(_ids)) for name, given in calls]
        return pydantic_ai.ModelResponse(parts or [pydantic_ai.TextPart("done")])

    return FunctionModel(respond)


def pydantic_agent(palette, model, plain=(), hidden=(), options=None, **settings):
    toolset = PaletteToolset(palette, toolsets=[pydantic_ai.FunctionToolset(hidden)], **settings)
    return pydantic_ai.Agent(
        pydantic_model(model), tools=plain, toolsets=[toolset], **options or {}
    )


async def run_pydantic_ai(palette, model, history=None, **settings):
    """Returns the history, as it would be stored."""
    result = await pydantic_agent(palette, model, **settings).run(
        "Go.",
        message_history=history and ModelMessagesTypeAdapter.validate_json(history),
        usage_limits=pydantic_ai.UsageLimits(request_limit=None),
    )
    return result.all_messages_json()


class ScriptedChat(BaseChatModel):
    script: Any
    names: list[str] = []  # noqa: RUF012 - a pydantic field

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        functions = [t["function"] if isinstance(t, dict) else t for t in tools]
        names = [convert_to_openai_function(function)["name"] for function in functions]
        return self.model_copy(update={"names": names})

    def _generate(self, messages, *arguments, **options):
        return asyncio.run(self._agenerate(messages))

    async def _agenerate(self, messages, *arguments, **options):
        calls = await self.script(Step(self.names, messages[0].text, str(messages[-1].content)))
        calls = [{"name": name, "args": given, "id": next(_ids)} for name, given in calls]
        message = AIMessage("" if calls else "done", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


def langchain_agent(palette, model, plain=(), hidden=(), options=None, **settings):
    middleware = PaletteMiddleware(palette, tools=hidden, **settings)
    return create_agent(ScriptedChat(script=model), plain, middleware=[middleware], **options or {})


def _input(history):
    return {"messages": [*messages_from_dict(history or []), ("user", "Go.")]}


async def run_langchain(palette, model, history=None, **settings):
    state = await langchain_agent(palette, model, **settings).ainvoke(_input(history))
    return messages_to_dict(state["messages"])


async def run_langchain_sync(palette, model, history=None, **settings):
    graph = langchain_agent(palette, model, **settings)
    return messages_to_dict((await asyncio.to_thread(graph.invoke, _input(history)))["messages"])


def search(*names):
    return "tool_search", {"names": [*names]}
