"""Anthropic Messages: hidden tools travel deferred, and a search answers with references."""

from collections.abc import Mapping, Sequence
from typing import Any

from palette.manager import TOOL_SEARCH
from palette.providers.format import Format, Past
from palette.providers.replies import Json, as_sent, blocks, field, text_of
from palette.runtime import ImageContent, TextContent, Tool, ToolResult, ToolSchema
from palette.wire import (
    TOOL_CALL,
    Call,
    Outcome,
    parts,
    tool_call_schema,
    wire_name,
)

MAX_DEFERRED = 10_000

_CUT_OFF = ToolResult.error("invalid_arguments", "The call was cut off by max_tokens, so not run.")


class _Deferred(ToolSchema):
    """The model sees it only once a result refers to it."""


class AnthropicTools(Format):
    """The list never changes. A tool that comes or changes later is reached through `tool_call`."""

    _providers = ("anthropic",)

    async def answer(self, reply: Any) -> list[Json]:
        if not isinstance(content := field(reply, "content"), list):
            raise ValueError("answer() takes the message that the Messages API returned.")
        turn = {"role": "assistant", "content": [*map(as_sent, content)]}
        if not (calls := _calls(content)):
            return [turn]
        # The input of a call that was cut off is an object all the same, with keys missing.
        cut = field(reply, "stop_reason") == "max_tokens" and bool(_calls(content[-1:]))
        outcomes = await self._run_all(calls[:-1] if cut else calls)
        if cut:
            outcomes.append(Outcome(_CUT_OFF))
        return [turn, {"role": "user", "content": [*map(self._result, calls, outcomes)]}]

    def _result(self, call: Call, outcome: Outcome) -> Json:
        names = [wire_name(tool.name) for tool in outcome.found]
        content: list[Json] = [
            {"type": "tool_reference", "tool_name": name}
            for name in names
            if isinstance(self._listed().get(name), _Deferred)
        ]
        if not content or self._unlisted(outcome.found):
            content = [*map(_block, parts(outcome.result))]
        error = {"is_error": True} if outcome.result.is_error else {}
        return {"type": "tool_result", "tool_use_id": call.id, "content": content, **error}

    def _unlisted(self, found: Sequence[Tool]) -> Sequence[Tool]:
        # Text beside a reference is rejected, so one tool that needs text takes the rest along.
        return found if super()._unlisted(found) else ()

    def _first_list(self, requested: list[Tool]) -> dict[str, ToolSchema]:
        bridge = self._bridge
        listed = bridge.declare(requested)
        if TOOL_SEARCH in listed:
            listed[TOOL_CALL] = tool_call_schema()
            hidden = bridge.declare(bridge.palette.hidden(bridge.agent)[:MAX_DEFERRED])
            listed |= {name: _Deferred(**dict(schema)) for name, schema in hidden.items()}
        return listed

    def _render(self, schema: ToolSchema) -> Json:
        return {
            "name": schema.name,
            "description": schema.description,
            "input_schema": schema.parameters,
            **({"defer_loading": True} if isinstance(schema, _Deferred) else {}),
        }

    def _read(self, request: Mapping[str, Any]) -> Past:
        listed = [
            (_Deferred if tool.get("defer_loading") else ToolSchema)(
                name=tool["name"],
                description=tool.get("description", ""),
                parameters=tool["input_schema"],
            )
            for tool in request["tools"]
            if tool.get("type", "custom") == "custom"
        ]
        contents = [field(message, "content") for message in request["messages"]]
        results = [result for content in contents for result in blocks(content, "tool_result")]
        references = [
            r for result in results for r in blocks(result.get("content"), "tool_reference")
        ]
        return Past(
            system=text_of(request.get("system")),
            listed=listed,
            loaded=[
                *(schema.name for schema in listed if not isinstance(schema, _Deferred)),
                *(reference["tool_name"] for reference in references),
            ],
            calls=[call for content in contents for call in _calls(content)],
            results={result["tool_use_id"]: text_of(result.get("content")) for result in results},
        )


def _calls(content: Any) -> list[Call]:
    uses = blocks(content, "tool_use")
    return [Call(field(use, "id"), field(use, "name"), field(use, "input")) for use in uses]


def _block(part: TextContent | ImageContent) -> Json:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    source = {"type": "base64", "media_type": part.mime_type, "data": part.data}
    return {"type": "image", "source": source}
