"""Anthropic Messages: hidden tools travel deferred, and a search answers with references."""

from collections.abc import Iterable, Mapping
from typing import Any

from palette.manager import Palette
from palette.providers.conversation import Approvals, Call, Conversation
from palette.providers.replies import (
    Json,
    as_sent,
    blocks,
    field,
    notes_of,
    text_of,
)
from palette.runtime import Agent, ImageContent, TextContent, ToolResult, ToolSchema
from palette.session import Deferred, DeferredSchema, ParsedRequest, SearchReply, parts, refusal_for


class AnthropicTools:
    """One conversation in Anthropic's Messages format. Its list of tools never changes.

    A tool that comes or changes later is reached through `tool_call`.

    Args:
        palette: The palette.
        agent: A living agent, or its id.
        state: What `state()` returned, to go on with a conversation.
        resume: In place of `state`, the arguments of the conversation's last request.
    """

    def __init__(
        self,
        palette: Palette,
        agent: Agent | str,
        *,
        state: Mapping[str, Any] | None = None,
        resume: Mapping[str, Any] | None = None,
    ) -> None:
        self._conversation = Conversation(palette, agent, Deferred(), state, resume, _parse)

    @property
    def instructions(self) -> str:
        """For the system prompt. It never changes."""
        return self._conversation.session.instructions

    def declare(self, messages: Iterable[Any] = ()) -> list[Json]:
        """Return the `tools` of the next request.

        Args:
            messages: The history. Anthropic rejects a request whose history refers to a tool
                that it lacks, so each such tool, gone since `state()`, gets a placeholder.
        """
        schemas = {schema.name: schema for schema in self._conversation.session.schemas()}
        for name in _references(messages):
            empty = {"type": "object", "properties": {}}
            gone = DeferredSchema(name=name, description="No longer available.", parameters=empty)
            schemas.setdefault(name, gone)
        return [*map(_definition, schemas.values())]

    async def answer(self, reply: Any, approvals: Approvals | None = None) -> list[Json]:
        """Run the calls in the message that the API returned.

        Args:
            reply: The message, as the SDK's object or as a dict.
            approvals: From the id of each pending call to True, or to the reason for a no.

        Returns:
            The messages to append: the assistant's turn, and then the results, if any.

        Raises:
            ApprovalNeeded: Some calls wait for approval.
        """
        if not isinstance(content := field(reply, "content"), list):
            raise ValueError("answer() takes the message that the Messages API returned.")
        # The API writes empty text blocks, but rejects them in a history.
        content = [each for each in content if field(each, "text") != ""]
        turn = {"role": "assistant", "content": [*map(as_sent, content)]}
        # The input of a call that was cut off is an object all the same, with keys missing.
        stop, last = field(reply, "stop_reason"), _calls(content[-1:])
        calls = [c._replace(refusal=refusal_for(stop, c in last)) for c in _calls(content)]
        if not content:
            return []  # the API rejects an empty turn in a history
        results = await self._conversation.run(
            calls, lambda at, result: _result(calls[at], result), approvals
        )
        results.sort(key=lambda block: block["type"] == "text")  # the results must come first
        return [turn, {"role": "user", "content": results}] if results else [turn]

    def state(self) -> Json:
        """Return a small JSON dict to store, and to pass as `state=` later. See `Session.state`."""
        return self._conversation.state()


def _definition(schema: ToolSchema) -> Json:
    return {
        "name": schema.name,
        "description": schema.description,
        "input_schema": schema.parameters,
        **({"defer_loading": True} if isinstance(schema, DeferredSchema) else {}),
    }


def _calls(content: Any) -> list[Call]:
    uses = blocks(content, "tool_use")
    return [Call(field(use, "id"), field(use, "name"), field(use, "input")) for use in uses]


def _result(call: Call, result: ToolResult) -> list[Json]:
    attached = result.attached if isinstance(result, SearchReply) else ()
    references = [{"type": "tool_reference", "tool_name": schema.name} for schema in attached]
    shown = parts(result, ()) if result.is_error else parts(result)  # an error takes only text
    content = references or [*map(_block, shown)]
    error = {"is_error": True} if result.is_error else {}
    # A result with references can hold no text, so that goes beside it.
    notes = [{"type": "text", "text": each} for each in notes_of(result) if references]
    return [{"type": "tool_result", "tool_use_id": call.id, "content": content, **error}, *notes]


def _block(part: TextContent | ImageContent) -> Json:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    source = {"type": "base64", "media_type": part.mime_type, "data": part.data}
    return {"type": "image", "source": source}


def _results(messages: Iterable[Any]) -> list[Any]:
    return [each for m in messages for each in blocks(field(m, "content"), "tool_result")]


def _references(messages: Iterable[Any]) -> list[str]:
    contents = [field(result, "content") for result in _results(messages)]
    return [field(each, "tool_name") for c in contents for each in blocks(c, "tool_reference")]


def _parse(request: Mapping[str, Any]) -> ParsedRequest:
    listed = [
        (DeferredSchema if tool.get("defer_loading") else ToolSchema)(
            name=tool["name"],
            description=tool.get("description", ""),
            parameters=tool["input_schema"],
        )
        for tool in request["tools"]
        if tool.get("type", "custom") == "custom"
    ]
    messages = request["messages"]
    texts = {each["tool_use_id"]: text_of(each.get("content")) for each in _results(messages)}
    calls = [call for message in messages for call in _calls(field(message, "content"))]
    shown = [schema.name for schema in listed if not isinstance(schema, DeferredSchema)]
    return ParsedRequest(
        system=text_of(request.get("system")),
        listed=listed,
        loaded=[*shown, *_references(messages)],
        calls=[(call.name, call.arguments, texts.get(call.id, "")) for call in calls],
    )
