"""OpenAI's Responses format.

`tool_search` is declared as the API's client-executed search. Its output item carries the found
definitions, so the request's tool list never changes.
"""

import json
from collections.abc import Mapping
from typing import Any

from palette.manager import TOOL_SEARCH, Palette
from palette.providers.replies import (
    NO_REPLY,
    Json,
    as_sent,
    blocks,
    field,
    resendable,
    set_ids,
    text_of,
)
from palette.providers.requests import ParsedRequest, state_of
from palette.runtime import Agent, ImageContent, TextContent, ToolResult, ToolSchema
from palette.session import (
    CUT_OFF,
    REFUSED,
    Approvals,
    Call,
    ClientSearch,
    ImageLimits,
    SearchWithTools,
    WithTools,
    distinct_ids,
    session_with,
    text_or_blocks,
)

_IMAGES = ImageLimits(base64_chars=20_000_000, side_pixels=None)


class ResponsesTools:
    """One conversation in OpenAI's Responses format. Its list of tools never changes.

    Each search sends the current definitions of the tools that it finds.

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
        self._palette = palette
        self._session = session_with(ClientSearch(), palette, agent, state)

    @property
    def instructions(self) -> str:
        """Text for the system prompt. It never changes."""
        return self._session.instructions

    def declare(self) -> list[Json]:
        """Return the `tools` of the next request."""
        return [*map(_definition, self._session.schemas())]

    async def answer(self, reply: Any, approvals: Approvals | None = None) -> list[Json]:
        """Run the calls in a response.

        Args:
            reply: The response, as the SDK's object or as a dict.
            approvals: Maps the id of each pending call to True, or to the reason for refusing it.

        Returns:
            The items to append: the response's output, and then one for each call.

        Raises:
            ApprovalNeeded: Some calls need approval.
        """
        if not isinstance(output := field(reply, "output"), list):
            raise ValueError("answer() takes the response that the Responses API returned.")
        items = [*map(as_sent, output)]
        call_items = [item for item in items if _is_client_call(item)]
        calls = [
            _call(item)._replace(name=self._tool_name(item), refusal=_refusal(reply, item, items))
            for item in call_items
        ]
        while field(reply, "status") == "incomplete" and items and items[-1]["type"] == "reasoning":
            items.pop()  # the API rejects reasoning that nothing follows
        searches = [
            call[:3]
            for call, item in zip(calls, call_items, strict=True)
            if item["type"] == "tool_search_call"
        ]

        def render(call: Call, result: ToolResult) -> list[Json]:
            return (_search_output if call[:3] in searches else _output)(call, result)

        results = await self._session.answer(calls, approvals, render)
        outputs, ids = [item for item in results if "call_id" in item], distinct_ids(calls)
        set_ids(call_items, "call_id", ids)
        set_ids(outputs, "call_id", ids)
        for item in call_items:
            text = resendable(item.get("arguments"))
            item["arguments"] = text if item["type"] == "function_call" else json.loads(text)
        if not items:
            items = [{"role": "assistant", "content": NO_REPLY}]
        # The host's loop continues while the last item has a `call_id`, so the outputs come last.
        return [*items, *(each for each in results if each.get("role") == "developer"), *outputs]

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

    def _tool_name(self, item: Json) -> str:
        name, namespace = _call(item).name, item.get("namespace")
        # Functions are declared without a namespace, and come back with their name as namespace.
        if not namespace or namespace == name:
            return name
        palette, agent = self._palette, self._session.agent
        hidden = palette.hidden(agent) if palette.loaded and agent.alive else []
        tools = [*palette.runtime.tools(agent), *hidden]
        return next((t.name for t in tools if (t.group, t.short_name) == (namespace, name)), name)


def _definition(schema: ToolSchema) -> Json:
    fields = vars(schema).copy()
    if schema.name == TOOL_SEARCH:
        del fields["name"]
        return {"type": "tool_search", "execution": "client", **fields}
    return {"type": "function", **fields, "strict": False}


def _is_client_call(item: Any) -> bool:
    if field(item, "type") == "tool_search_call":
        return bool(field(item, "execution") != "server")
    return bool(field(item, "type") == "function_call")


def _refusal(reply: Any, item: Json, items: list[Json]) -> ToolResult | None:
    reason = field(field(reply, "incomplete_details"), "reason")
    refusals = [part for each in items for part in blocks(each.get("content"), "refusal")]
    if refusals or reason == "content_filter":
        return REFUSED
    was_stopped = field(reply, "status") in ("incomplete", "failed", "cancelled")
    if item.get("status") in ("incomplete", "in_progress") or (was_stopped and item is items[-1]):
        return CUT_OFF
    return None


def _call(item: Any) -> Call:
    return Call(
        field(item, "call_id"), field(item, "name") or TOOL_SEARCH, field(item, "arguments")
    )


def _output(call: Call, result: ToolResult) -> list[Json]:
    output = text_or_blocks(result, _part, _IMAGES)
    items = [{"type": "function_call_output", "call_id": call.id, "output": output}]
    if isinstance(result, WithTools) and result.attached:
        tools = [*map(_definition, result.attached)]
        return [{"type": "additional_tools", "role": "developer", "tools": tools}, *items]
    return items


def _search_output(call: Call, result: ToolResult) -> list[Json]:
    attached = result.attached if isinstance(result, SearchWithTools) else ()
    found = {
        "type": "tool_search_output",
        "call_id": call.id,
        "execution": "client",
        "status": "completed",
        "tools": [_definition(schema) | {"defer_loading": True} for schema in attached],
    }
    # This item cannot hold text. A separate message would give third-party tool descriptions that
    # message's authority, so the text is left out.
    return [found]


def _part(part: TextContent | ImageContent) -> Json:
    if part.type == "text":
        return {"type": "input_text", "text": part.text}
    return {"type": "input_image", "image_url": f"data:{part.mime_type};base64,{part.data}"}


def _parse(request: Mapping[str, Any]) -> ParsedRequest:
    items = [] if isinstance(request["input"], str) else [*request["input"]]
    found = [tool for item in blocks(items, "tool_search_output") for tool in item["tools"]]
    texts = {i["call_id"]: text_of(i["output"]) for i in blocks(items, "function_call_output")}
    calls = [_call(item) for item in items if _is_client_call(item)]
    client_tools = [
        tool for tool in request["tools"] if tool["type"] in ("function", "tool_search")
    ]
    return ParsedRequest(
        listed=[tool.get("name", TOOL_SEARCH) for tool in client_tools],
        delivered=[tool["name"] for tool in found],
        results=[(call, texts.get(call.id, "")) for call in calls],
    )
