"""The model's boundary: a stand-in for the request's model.

Middleware that is listed after ours runs nearer to the model than ours does. Standing in for the
model itself puts us nearest all the same, so each middleware sees every tool and the real calls.
"""

from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage

from palette import ToolSchema
from palette.hosts import Run, StandIn, as_sent, refusal_for

_WORDS = "palette_calls"
_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "status")


class BoundaryRequest(ModelRequest[Any]):
    """Keeps the boundary in place when a later middleware picks another model."""

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        model: Any = self.model
        if "model" in overrides and type(overrides["model"]) is not BoundaryModel:
            overrides["model"] = BoundaryModel(overrides["model"], model.palette_run)
        return super().override(**overrides)


class BoundaryModel(StandIn):
    def __init__(self, model: Any, run: Run) -> None:
        super().__init__(model)
        self.palette_run = run

    def bind(self, **options: Any) -> Any:
        return self.bind_tools([], **options)  # a filter has left no tool

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Any:
        definitions = {name_of(tool) or f"\0{at}": tool for at, tool in enumerate(tools)}
        required = [name_of(options.get("tool_choice"))]
        shown = self.palette_run.boundary.declare(definitions, _definition, required)
        if not shown:
            options.pop("tool_choice", None)
        model = self.original
        bound = model.bind_tools(shown, **options) if shown else model.bind(**options)
        return _Bound(bound, self.palette_run)


class _Bound(StandIn):
    def __init__(self, bound: Any, run: Run) -> None:
        super().__init__(bound)
        self._run = run

    def invoke(self, messages: Any, *more: Any, **options: Any) -> Any:
        return self._real(self.original.invoke(self._request(messages), *more, **options))

    async def ainvoke(self, messages: Any, *more: Any, **options: Any) -> Any:
        return self._real(await self.original.ainvoke(self._request(messages), *more, **options))

    def _request(self, messages: Sequence[Any]) -> list[Any]:
        return _with_instructions(_as_sent(messages), self._run.session.instructions)

    def _real(self, reply: AIMessage) -> AIMessage:
        reason = next(filter(None, map(reply.response_metadata.get, _FINISH_KEYS)), None)
        calls, stored = [], {}
        for call in reply.tool_calls:
            is_last = call is reply.tool_calls[-1] and not reply.invalid_tool_calls
            refusal = refusal_for(reason, is_last)
            real = self._run.boundary.real_call(call["name"], call["args"], refusal)
            calls.append({**call, "name": real.name, "args": real.arguments})
            if real.words:
                stored[call["id"] or ""] = real.words
        if not stored:
            return reply
        metadata = {**reply.response_metadata, _WORDS: stored}
        return reply.model_copy(update={"tool_calls": calls, "response_metadata": metadata})


def name_of(tool: Any) -> str:
    """The name in a tool, or in a `tool_choice`, of any form."""
    if isinstance(tool, dict):
        return str(tool.get("function", tool).get("name", ""))
    return tool if isinstance(tool, str) else getattr(tool, "name", "")


def _definition(schema: ToolSchema) -> Any:
    return {"type": "function", "function": vars(schema)}


def _as_sent(messages: Sequence[Any]) -> list[Any]:
    restored: list[Any] = []
    stored: dict[str, Any] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            if stored := message.response_metadata.get(_WORDS, {}):
                calls = [
                    _sent_call(call, stored.get(call["id"] or "")) for call in message.tool_calls
                ]
                message = message.model_copy(update={"tool_calls": calls})
        elif isinstance(message, ToolMessage) and message.tool_call_id in stored:
            message = message.model_copy(update={"name": stored[message.tool_call_id]["name"]})
        restored.append(message)
    return restored


def _sent_call(call: Any, words: Any) -> Any:
    if not words:
        return call
    name, arguments = as_sent(call["name"], call["args"], words)
    return {**call, "name": name, "args": arguments}


def _with_instructions(messages: list[Any], instructions: str) -> list[Any]:
    if not instructions:
        return messages
    if not (messages and isinstance(messages[0], SystemMessage)):
        return [SystemMessage(instructions), *messages]
    system, *rest = messages
    if isinstance(system.content, str):
        content: Any = "\n\n".join(filter(None, [system.content, instructions]))
    else:
        content = [*system.content, {"type": "text", "text": instructions}]
    return [system.model_copy(update={"content": content}), *rest]
