"""Anthropic's Messages format.

A search result holds `tool_reference` blocks, and later requests declare the found tools with
`defer_loading`. Deferred tools are not part of the prompt prefix, so the cache stays valid.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from palette.manager import Palette
from palette.providers.replies import (
    NO_REPLY,
    Json,
    as_sent,
    blocks,
    field,
    resendable,
    set_ids,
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
    SearchWithTools,
    conversation_of,
    distinct_ids,
    parts,
    refusal_for,
    session_with,
    unavailable,
)

_DROPPED_BEFORE_FALLBACK = ("tool_use", "thinking", "redacted_thinking", "connector_text")


class AnthropicTools:
    """One conversation in Anthropic's Messages format. Its prompt prefix never changes.

    A tool that changes after a search has found it is reached through `tool_call`.

    Args:
        palette: The palette.
        agent: A living agent, or its id.
        state: The dict that `state()` returned, to resume a conversation.
    """

    def __init__(
        self,
        palette: Palette,
        agent: Agent | str,
        *,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        self._palette, self._listing = palette, Deferred()
        self._session = session_with(self._listing, palette, agent, state)

    @property
    def instructions(self) -> str:
        """Text for the system prompt. It never changes."""
        return self._session.instructions

    def declare(self, messages: Iterable[Any] = ()) -> list[Json]:
        """Return the `tools` of the next request. Call it for each, as a search adds to them.

        Args:
            messages: The history. Anthropic rejects a request whose history refers to a tool
                that it lacks, so each such tool that is gone gets a placeholder. The history also
                tells how many images the conversation holds.
        """
        messages, conversation = [*messages], conversation_of(self._session)
        if messages:
            conversation.recount_images(_images_in(messages))
        conversation.open()  # build the prompt prefix before anything is unlocked
        self._listing.referred = _references(messages)
        self._unlock(self._listing.never_sent())
        schemas = {schema.name: schema for schema in conversation.schemas()}
        schemas |= {n: unavailable(n) for n in self._listing.referred if n not in schemas}
        conversation.announce_request([*schemas.values()], messages)
        return [*map(_definition, schemas.values())]

    async def answer(self, reply: Any, approvals: Approvals | None = None) -> list[Json]:
        """Run the calls in the message that the API returned.

        Args:
            reply: The message, as the SDK's object or as a dict.
            approvals: Maps the id of each pending call to True, or to the reason for refusing it.

        Returns:
            The messages to append: the assistant's turn, and then the results, if any.

        Raises:
            ApprovalNeeded: Some calls need approval.
        """
        if not isinstance(content := field(reply, "content"), list):
            raise ValueError("answer() takes the message that the Messages API returned.")
        # The API writes empty text blocks, but rejects them in a history.
        content = [as_sent(each) for each in _after_fallback(content) if field(each, "text") != ""]
        turn = {"role": "assistant", "content": content or [{"type": "text", "text": NO_REPLY}]}
        # A truncated call's input is still a valid object, so only the stop reason reveals it.
        stop = field(reply, "stop_reason")
        refusal = None if stop == "tool_use" else refusal_for(stop) or stopped_by(stop)
        calls = [call._replace(refusal=refusal) for call in _calls(content)]
        answered = await self._session.answer(calls, approvals, self._result)
        results, uses = [*blocks(answered, "tool_result")], [*blocks(content, "tool_use")]
        set_ids(uses, "id", distinct_ids(calls))
        set_ids(results, "tool_use_id", distinct_ids(calls))
        for use in uses:
            use["input"] = json.loads(resendable(use.get("input")))
        return [turn, {"role": "user", "content": results}] if results else [turn]

    def state(self) -> Json:
        """Return a JSON dict to store, and to pass as `state=` later. See `Session.state`."""
        return self._session.state()

    @staticmethod
    def state_from_request(request: Mapping[str, Any]) -> Json:
        """Return the `state` of a conversation, given the arguments of its last request.

        Raises:
            ValueError: The request is not in this format.
        """
        return state_of(request, _parse)

    def _unlock(self, sent_names: list[str]) -> None:
        """Unlock the tools that the history refers to but no stored state has restored."""
        agent = self._session.agent
        if sent_names and self._palette.loaded and agent.alive:
            self._palette.restore(agent, [self._session.real_name(n, None) for n in sent_names])

    def _result(self, call: Call, result: ToolResult) -> list[Json]:
        # A result with references cannot hold text. Text beside the result would give third-party
        # tool descriptions the user's authority, so the text is left out.
        attached = result.attached if isinstance(result, SearchWithTools) else ()
        references = [{"type": "tool_reference", "tool_name": schema.name} for schema in attached]
        shown = parts(result, NO_IMAGES) if result.is_error else parts(result)
        content = references or [*map(_block, shown)]
        error = {"is_error": True} if result.is_error else {}
        return [{"type": "tool_result", "tool_use_id": call.id, "content": content, **error}]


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


def _after_fallback(content: list[Any]) -> list[Any]:
    """Drop the calls and thinking of a model that declined and handed over to a fallback model."""
    kinds = [field(block, "type") for block in content]
    last = max((at for at, kind in enumerate(kinds) if kind == "fallback"), default=0)
    answered = {field(block, "tool_use_id") for block in content}

    def is_dropped(block: Any, kind: Any) -> bool:
        is_unanswered = kind == "server_tool_use" and field(block, "id") not in answered
        return is_unanswered or kind in _DROPPED_BEFORE_FALLBACK

    return [b for at, b in enumerate(content) if at >= last or not is_dropped(b, kinds[at])]


def _block(part: TextContent | ImageContent) -> Json:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    source = {"type": "base64", "media_type": part.mime_type, "data": part.data}
    return {"type": "image", "source": source}


def _results(messages: Iterable[Any]) -> list[Any]:
    return [each for m in messages for each in blocks(field(m, "content"), "tool_result")]


def _references(messages: Iterable[Any]) -> list[str]:
    """Return the tools that the history refers to, from `tool_search` or Anthropic's search."""
    lists = []
    for block in (each for m in messages for each in _blocks_of(m)):
        content = field(block, "content")
        if field(block, "type") == "tool_result":
            lists.append(content)
        elif field(block, "type") == "tool_search_tool_result":
            lists.append(field(content, "tool_references"))
    return [field(each, "tool_name") for one in lists for each in blocks(one, "tool_reference")]


def _images_in(messages: list[Any]) -> list[str]:
    contents = [field(each, "content") for each in (*messages, *_results(messages))]
    images = [image for content in contents for image in blocks(content, "image")]
    return [str(field(field(image, "source"), "data") or "") for image in images]


def _blocks_of(message: Any) -> Iterable[Any]:
    content = field(message, "content")
    return () if isinstance(content, str | None) else content


def _parse(request: Mapping[str, Any]) -> ParsedRequest:
    messages = request["messages"]
    texts = {each["tool_use_id"]: text_of(each.get("content")) for each in _results(messages)}
    calls = [call for message in messages for call in _calls(field(message, "content"))]
    return ParsedRequest(
        listed=[tool["name"] for tool in request["tools"] if not tool.get("defer_loading")],
        delivered=_references(messages),
        results=[(call, texts.get(call.id, "")) for call in calls],
    )
