"""OpenAI-compatible chat completions, as DeepSeek, vLLM and Ollama also speak them."""

from collections.abc import Mapping
from typing import Any

from palette.manager import Palette
from palette.providers.format import Format, Past
from palette.providers.replies import Json, as_sent, field, text_of
from palette.runtime import Agent, ToolSchema
from palette.wire import Call, FlatList, only_text


class ChatTools(FlatList, Format):
    """An unlock adds to the end of the list. With `fixed`, the list never changes.

    Tools beyond the list, fixed or full, are reached through `tool_call`.
    """

    _providers = ("openai",)

    def __init__(
        self,
        palette: Palette,
        agent: Agent | str,
        *,
        fixed: bool = False,
        resume: Mapping[str, Any] | None = None,
    ) -> None:
        self._fixed = fixed
        super().__init__(palette, agent, resume=resume)

    async def answer(self, reply: Any) -> list[Json]:
        """`reply` is a completion, or its message."""
        choices = field(reply, "choices")
        message = field(choices[0], "message") if choices else reply
        if field(message, "role") != "assistant":
            raise ValueError("answer() takes a chat completion, or the assistant's message in it.")
        calls = _calls(message)
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": only_text(outcome.result)}
            for call, outcome in zip(calls, await self._run_all(calls), strict=True)
        ]
        return [as_sent(message), *results]

    def _render(self, schema: ToolSchema) -> Json:
        return {"type": "function", "function": dict(schema)}

    def _read(self, request: Mapping[str, Any]) -> Past:
        messages = request.get("messages", ())
        listed = [ToolSchema(**{"description": "", **t["function"]}) for t in request["tools"]]
        texts = [(message, text_of(field(message, "content"))) for message in messages]
        return Past(
            system="\n".join(t for m, t in texts if field(m, "role") in ("system", "developer")),
            listed=listed,
            loaded=[schema.name for schema in listed],
            calls=[call for message in messages for call in _calls(message)],
            results={field(m, "tool_call_id"): t for m, t in texts if field(m, "role") == "tool"},
        )


def _calls(message: Any) -> list[Call]:
    return [
        Call(field(call, "id"), field(function, "name") or "", field(function, "arguments"))
        for call in field(message, "tool_calls") or ()
        for function in [field(call, "function")]
    ]
