"""Google's Gemini, as `google-genai` speaks it."""

from collections.abc import Mapping
from typing import Any

from pydantic.alias_generators import to_camel

from palette.manager import Palette
from palette.providers.conversation import Approvals, Call, Conversation
from palette.providers.replies import Json, as_sent, field
from palette.runtime import Agent, ToolResult, ToolSchema
from palette.session import CUT_OFF, Fixed, Growing, ParsedRequest, parts

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/webp")


class GeminiTools:
    """One conversation in Gemini's format. An unlock adds to the end of its list.

    Args:
        palette: The palette.
        agent: A living agent, or its id.
        fixed: Never change the list, and reach what a search finds through `tool_call`.
        state: What `state()` returned, to go on with a conversation.
        resume: In place of `state`, the `contents` and `config` of the last request.
    """

    def __init__(
        self,
        palette: Palette,
        agent: Agent | str,
        *,
        fixed: bool = False,
        state: Mapping[str, Any] | None = None,
        resume: Mapping[str, Any] | None = None,
    ) -> None:
        listing = Fixed() if fixed else Growing()
        self._conversation = Conversation(palette, agent, listing, state, resume, _parse)

    @property
    def instructions(self) -> str:
        """For `system_instruction`. It never changes."""
        return self._conversation.session.instructions

    def declare(self) -> list[Json]:
        """Return the `tools` in the config of the next request."""
        # Not `parameters`, which takes only a small part of JSON Schema.
        functions = [
            {"name": s.name, "description": s.description, "parameters_json_schema": s.parameters}
            for s in self._conversation.session.schemas()
        ]
        return [{"function_declarations": functions}] if functions else []

    async def answer(self, reply: Any, approvals: Approvals | None = None) -> list[Json]:
        """Run the calls in the first candidate of a response.

        Args:
            reply: The response, as the SDK's object or as a dict.
            approvals: From the id of each pending call to True, or to the reason for a no.

        Returns:
            The contents to append: the model's, with its signatures, and then the results, if any.

        Raises:
            ApprovalNeeded: Some calls wait for approval.
        """
        candidates = _get(reply, "candidates")
        if not candidates and not _get(reply, "prompt_feedback"):
            raise ValueError("answer() takes the response that generate_content returned.")
        candidate = candidates[0] if candidates else {}
        content = _get(candidate, "content")
        if not _get(content, "parts"):  # it was blocked, and an empty turn would be rejected
            return [{"role": "model", "parts": [{"text": "(No reply.)"}]}]
        asked = _parts(content, "function_call")
        calls = [Call(*(_get(each, key) for key in ("id", "name", "args"))) for each in asked]
        if _get(candidate, "finish_reason") not in (None, "STOP"):
            calls = [call._replace(refusal=CUT_OFF) for call in calls]
        results = await self._conversation.run(
            calls, lambda at, result: [_result(asked[at], result)], approvals
        )
        return [as_sent(content), *([{"role": "user", "parts": results}] if results else [])]

    def state(self) -> Json:
        """Return a small JSON dict to store, and to pass as `state=` later. See `Session.state`."""
        return self._conversation.state()


def _get(owner: Any, name: str) -> Any:
    """The SDK's objects have snake_case keys, and the wire has camelCase."""
    return field(owner, name) or field(owner, to_camel(name))


def _parts(content: Any, kind: str) -> list[Any]:
    return [each for part in _get(content, "parts") or () if (each := _get(part, kind))]


def _result(asked: Any, result: ToolResult) -> Json:
    shown = parts(result, _IMAGE_TYPES)
    text = "\n".join(part.text for part in shown if part.type == "text")
    response = {
        "name": _get(asked, "name"),
        "response": {"error" if result.is_error else "output": text},
    }
    if id := _get(asked, "id"):
        response["id"] = id
    if images := [part for part in shown if part.type == "image"]:
        response["parts"] = [
            {"inline_data": {"mime_type": i.mime_type, "data": i.data}} for i in images
        ]
    return {"function_response": response}


def _parse(request: Mapping[str, Any]) -> ParsedRequest:
    config, contents = request["config"], request["contents"]
    listed = [
        ToolSchema(
            name=_get(each, "name"),
            description=_get(each, "description") or "",
            parameters=_get(each, "parameters_json_schema"),
        )
        for tool in _get(config, "tools")
        for each in _get(tool, "function_declarations") or ()
    ]
    calls = [each for content in contents for each in _parts(content, "function_call")]
    results = [each for content in contents for each in _parts(content, "function_response")]
    return ParsedRequest(
        system=str(_get(config, "system_instruction") or ""),
        listed=listed,
        loaded=[schema.name for schema in listed],
        calls=[
            (
                _get(call, "name"),
                _get(call, "args"),
                "".join(map(str, _get(result, "response").values())),
            )
            for call, result in zip(calls, results, strict=False)
        ],
    )
