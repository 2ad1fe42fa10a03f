"""Google's Gemini format, as the `google-genai` SDK uses it."""

import re
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any

from pydantic.alias_generators import to_camel

from palette.manager import Palette
from palette.providers.replies import NO_REPLY, Json, as_sent, field, set_ids, stopped_by
from palette.providers.requests import ParsedRequest, state_of
from palette.runtime import Agent, ToolResult
from palette.session import (
    TOOL_CALL,
    Approvals,
    Call,
    Fixed,
    Growing,
    ImageLimits,
    distinct_ids,
    parts,
    refusal_for,
    session_with,
)

_IMAGES = ImageLimits(("image/jpeg", "image/png", "image/webp"), 20_000_000, side_pixels=None)
_REJECTS_NESTED_IMAGES = re.compile(r"gemini-[12]\b").search
_MAX_FAILURES_IN_A_ROW = 3
_FAILED_CALLS = {
    "MALFORMED_FUNCTION_CALL": "Your function call was malformed, so it did not run. Call again.",
    "UNEXPECTED_TOOL_CALL": (
        "You called a function that is not declared, so it did not run. "
        "Call only the declared ones, and search for others."
    ),
    "MALFORMED_RESPONSE": "Your reply was malformed, so no call in it ran. Try again.",
    "TOO_MANY_TOOL_CALLS": "You made too many calls at once, so none ran. Make fewer.",
}


class GeminiTools:
    """One conversation in Gemini's format. An unlock adds to the end of its list.

    Args:
        palette: The palette.
        agent: A living agent, or its id.
        fixed: Never change the tool list. The model calls found tools through `tool_call`.
        state: The dict that `state()` returned, to resume a conversation.
    """

    def __init__(
        self,
        palette: Palette,
        agent: Agent | str,
        *,
        fixed: bool = False,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        listing = Fixed() if fixed else Growing()
        self._session = session_with(listing, palette, agent, state)
        self._failures = 0

    @property
    def instructions(self) -> str:
        """Text for `system_instruction`. It never changes."""
        return self._session.instructions

    def declare(self) -> list[Json]:
        """Return the `tools` in the config of the next request."""
        # Not `parameters`, which takes only a small part of JSON Schema.
        functions = [
            {"name": s.name, "description": s.description, "parameters_json_schema": s.parameters}
            for s in self._session.schemas()
        ]
        return [{"function_declarations": functions}] if functions else []

    async def answer(self, reply: Any, approvals: Approvals | None = None) -> list[Json]:
        """Run the calls in the first candidate of a response.

        Args:
            reply: The response, as the SDK's object or as a dict.
            approvals: Maps the id of each pending call to True, or to the reason for refusing it.

        Returns:
            The contents to append: the model's, with its signatures, and then the results, if any.
            After a call that Gemini failed to make, they end with a request to call again.

        Raises:
            ApprovalNeeded: Some calls need approval.
            ValueError: Gemini has failed to make a call more than three times in a row.
        """
        candidates = _get(reply, "candidates")
        if not candidates and not _get(reply, "prompt_feedback"):
            raise ValueError("answer() takes the response that generate_content returned.")
        candidate = candidates[0] if candidates else {}
        content, reason = _get(candidate, "content"), _get(candidate, "finish_reason")
        reason = getattr(reason, "value", reason)
        advice = self._advice_after(reason)
        turn = as_sent(content) if _get(content, "parts") else _no_reply()
        refusal = None if reason == "STOP" else refusal_for(reason) or stopped_by(reason)
        if advice:
            refusal = ToolResult.error("failed", advice)
        calls = [_call(each)._replace(refusal=refusal) for each in _parts(content, "function_call")]
        nests_images = not _REJECTS_NESTED_IMAGES(_get(reply, "model_version") or "")
        results = await self._session.answer(calls, approvals, partial(_result, nests_images))
        results.sort(key=lambda part: "function_response" not in part)
        # Gemini itself sends no ids, and pairs calls with responses by order.
        if any(call.id for call in calls):
            turn = deepcopy(turn)
            set_ids(_parts(turn, "function_call"), "id", distinct_ids(calls))
            set_ids(_parts({"parts": results}, "function_response"), "id", distinct_ids(calls))
        if advice and not results:
            results = [{"text": f"(Not from the user.) {advice}"}]
        return [turn, *([{"role": "user", "parts": results}] if results else [])]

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

    def _advice_after(self, reason: Any) -> str | None:
        """Return what to tell the model after a failed call. Raise if it fails too often."""
        advice = _FAILED_CALLS.get(reason)
        self._failures = self._failures + 1 if advice else 0
        if self._failures > _MAX_FAILURES_IN_A_ROW:
            self._failures = 0
            raise ValueError(f"Gemini keeps failing to make a call ({reason}). Try another model.")
        return advice


def _get(owner: Any, name: str) -> Any:
    """Read a field in snake_case, as the SDK names it, or camelCase, as the REST API does."""
    return field(owner, name) or field(owner, to_camel(name))


def _parts(content: Any, kind: str) -> list[Any]:
    values = (_get(part, kind) for part in _get(content, "parts") or ())
    return [value for value in values if value]


def _call(asked: Any) -> Call:
    return Call(_get(asked, "id"), _get(asked, "name"), _get(asked, "args"))


def _no_reply() -> Json:
    """Return a placeholder for a blocked or failed turn. Gemini rejects an empty turn."""
    return {"role": "model", "parts": [{"text": NO_REPLY}]}


def _result(nests_images: bool, call: Call, result: ToolResult) -> list[Json]:
    shown = parts(result, _IMAGES)
    text = "\n".join(part.text for part in shown if part.type == "text")
    response: Json = {
        "name": call.name,
        "response": {"error" if result.is_error else "output": text},
    }
    if call.id:
        response["id"] = call.id
    images = [
        {"inline_data": {"mime_type": part.mime_type, "data": part.data}}
        for part in shown
        if part.type == "image"
    ]
    if images and nests_images:
        return [{"function_response": response | {"parts": images}}]
    return [{"function_response": response}, *images]


def _parse(request: Mapping[str, Any]) -> ParsedRequest:
    tools, contents = _get(request["config"], "tools"), request["contents"]
    declared = [each for tool in tools for each in _get(tool, "function_declarations") or ()]
    calls = [_call(each) for content in contents for each in _parts(content, "function_call")]
    responses = [each for content in contents for each in _parts(content, "function_response")]
    texts = ["".join(map(str, _get(each, "response").values())) for each in responses]
    listed = [_get(each, "name") for each in declared]
    return ParsedRequest(
        listed=listed,
        grows=TOOL_CALL not in listed,
        delivered=[],
        results=[*zip(calls, texts, strict=False)],
    )
