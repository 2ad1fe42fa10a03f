"""OpenAI-compatible chat completions, as DeepSeek, vLLM and Ollama also speak them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from palette.manager import TOOL_SEARCH, Palette
from palette.providers.content import only_text
from palette.providers.conversation import Call, Conversation, Past
from palette.providers.dispatch import tool_call_schema
from palette.providers.names import TOOL_CALL, wire_name
from palette.providers.replies import Json, as_sent, field, text_of
from palette.providers.schemas import Provider
from palette.runtime import Agent, Tool, ToolSchema

MAX_TOOLS = 128


class ChatTools(Conversation):
    """An unlock adds to the end of the list. With `fixed`, the list never changes.

    Tools beyond the list, fixed or full, are reached through `tool_call`.
    """

    _providers: ClassVar[Sequence[Provider]] = ("openai",)

    def __init__(
        self,
        palette: Palette,
        agent: Agent | str,
        *,
        fixed: bool = False,
        resume: Mapping[str, Any] | None = None,
    ) -> None:
        self._fixed = fixed
        self._order: list[str] | None = None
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

    def _first_list(self, requested: list[Tool]) -> dict[str, ToolSchema]:
        return self._arrange(requested, after=())

    def _listed(self) -> dict[str, ToolSchema]:
        first = super()._listed()
        if self._fixed:
            return first
        listed = self._arrange(self._bridge.requested(), after=self._order or first)
        self._order = [*listed]
        return listed

    def _carries(self, tool: Tool) -> bool:
        if self._fixed:
            return super()._carries(tool)
        return wire_name(tool.name) in (self._order or ())

    def _unlisted(self, found: Iterable[Tool]) -> list[Tool]:
        self._listed()  # it grows
        return [tool for tool in found if not self._carries(tool)]

    def _arrange(self, requested: list[Tool], after: Iterable[str]) -> dict[str, ToolSchema]:
        """What was listed keeps its place. The last place is saved for `tool_call`."""
        schemas = self._bridge.declare(requested)
        kept = [name for name in after if name in schemas]
        order = [*dict.fromkeys([*kept, *schemas])]
        full = len(order) >= MAX_TOOLS
        if full:
            exempt = {wire_name(tool.name) for tool in requested if tool.exempt}
            others = [name for name in order if name not in exempt]
            dropped = set(others[MAX_TOOLS - 1 - len(exempt) :])
            order = [name for name in order if name not in dropped]
        listed = {name: schemas[name] for name in order}
        if full or (self._fixed and TOOL_SEARCH in listed):
            listed[TOOL_CALL] = tool_call_schema()
        return listed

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
