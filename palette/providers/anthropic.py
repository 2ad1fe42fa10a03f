"""Anthropic Messages: a search answers with references, and what it found travels deferred."""

from collections.abc import Iterable, Mapping
from typing import Any

from palette.manager import Palette
from palette.providers.replies import (
    Json,
    as_sent,
    blocks,
    field,
    notes_of,
    stopped_by,
    text_of,
)
from palette.providers.requests import ParsedRequest, state_of
from palette.runtime import Agent, ImageContent, TextContent, ToolResult, ToolSchema
from palette.session import (
    NO_IMAGES,
    Approvals,
    Call,
    Deferred,
    DeferredSchema,
    SearchReply,
    Session,
    parts,
    refusal_for,
    unavailable,
)


class AnthropicTools:
    """One conversation in Anthropic's Messages format. Its prompt prefix never changes.

    A tool that changes after a search has found it is reached through `tool_call`.

    Args:
        palette: The palette.
        agent: A living agent, or its id.
        state: What `state()` returned, to go on with a conversation.
    """

    def __init__(
        self,
        palette: Palette,
        agent: Agent | str,
        *,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        self._listing = Deferred()
        self._session = Session(palette, agent, state=state, listing=self._listing)

    @property
    def instructions(self) -> str:
        """For the system prompt. It never changes."""
        return self._session.instructions

    def declare(self, messages: Iterable[Any] = ()) -> list[Json]:
        """Return the `tools` of the next request. Call it for each, as a search adds to them.

        Args:
            messages: The history. Anthropic rejects a request whose history refers to a tool
                that it lacks, so each such tool, gone since `state()`, gets a placeholder.
        """
        self._listing.referred = _references(messages)
        schemas = {schema.name: schema for schema in self._session.schemas()}
        schemas |= {n: unavailable(n) for n in self._listing.referred if n not in schemas}
        return [*map(_definition, schemas.values())]

    async def answer(self, reply: Any, approvals: Approvals | None = None) -> list[Json]:
        """Run the calls in the message that the API returned.

        Args:
            reply: The message, as the SDK's object or as a dict.
            approvals: From the id of each pending call to True, or to the reason for refusing it.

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
        if not content:
            return []  # the API rejects an empty turn in a history
        # The input of a call that was cut off is an object all the same, with keys missing.
        stop = field(reply, "stop_reason")
        refusal = None if stop == "tool_use" else refusal_for(stop) or stopped_by(stop)
        calls = [call._replace(refusal=refusal) for call in _calls(content)]
        results = await self._session.answer(calls, approvals, _result)
        results.sort(key=lambda block: block["type"] == "text")  # the results must come first
        return [turn, {"role": "user", "content": results}] if results else [turn]

    def state(self) -> Json:
        """Return a small JSON dict to store, and to pass as `state=` later. See `Session.state`."""
        return self._session.state()

    @staticmethod
    def state_from_request(request: Mapping[str, Any]) -> Json:
        """Return the `state` of a conversation, given the arguments of its last request.

        Raises:
            ValueError: It is no request of this format.
        """
        return state_of(request, _parse)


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
    shown = (
        parts(result, NO_IMAGES) if result.is_error else parts(result)
    )  # an error takes only text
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
    messages = request["messages"]
    texts = {each["tool_use_id"]: text_of(each.get("content")) for each in _results(messages)}
    calls = [call for message in messages for call in _calls(field(message, "content"))]
    return ParsedRequest(
        listed=[tool["name"] for tool in request["tools"] if not tool.get("defer_loading")],
        delivered=_references(messages),
        results=[(call, texts.get(call.id, "")) for call in calls],
    )
