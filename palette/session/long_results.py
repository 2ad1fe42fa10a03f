"""Cuts a long result, and keeps its whole text for `tool_result`, a tool of that agent alone."""

import json
import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count

from palette.runtime import Agent, TextContent, Tool, ToolCall, ToolError, ToolResult, ToolRuntime

TOOL_RESULT = "tool_result"
MAX_KEPT_CHARS = 32_000_000
MAX_KEPT_RESULTS = 100
"""For each agent. The latest is kept whatever its length."""

_REMEMBERED_IDS = 1000
_NOTE_CHARS = 400
_FOUND_CHARS = 4000
_CHARS_BEFORE_FOUND = 200
_PARAMETERS = {
    "type": "object",
    "properties": {
        "id": {"type": "string", "description": "The id that the cut result gave."},
        "offset": {"type": "integer", "minimum": 0, "description": "The character to start at."},
        "find": {"type": "string", "description": "Literal text: start at its next occurrence."},
    },
    "required": ["id"],
    "additionalProperties": False,
}


class LongResults:
    """One agent's cut results. It is the handler of that agent's `tool_result`."""

    def __init__(self, name: str, limit: Callable[[], int | None]) -> None:
        self.name, self._limit = name, limit
        self.ids: deque[str] = deque(maxlen=_REMEMBERED_IDS)
        """Those given out, also for texts that are gone, so that none comes to mean another."""
        self._texts: dict[str, str] = {}
        self._lock = threading.Lock()

    @staticmethod
    def of(agent: Agent) -> "LongResults | None":
        handlers = (tool.handler for tool in agent.local_tools.values())
        return next((each for each in handlers if isinstance(each, LongResults)), None)

    @classmethod
    def attach(
        cls, runtime: ToolRuntime, agent: Agent, limit: Callable[[], int | None]
    ) -> "LongResults":
        """Give the agent its `tool_result`, under another name if the host has such a tool."""
        with runtime.batch():
            resolver = runtime.resolver(agent)
            name = next(each for each in _numbered(TOOL_RESULT) if not resolver.resolve(each))
            tool = Tool(
                name=name,
                description="Read more of a result that was cut, from a place or from a text.",
                parameters=_PARAMETERS,
                annotations={"readOnlyHint": True, "openWorldHint": False},
                handler=(results := cls(name, limit)),
            )
            runtime.register(tool, agent)
            return results

    def cut(self, result: ToolResult, call_id: str, way: str) -> ToolResult:
        """Return the result with the start and end of its text, and between them how to read on."""
        text, room = text_of(result), self._room()
        id, start, end = self._keep(call_id, text), room * 3 // 4, len(text) - room // 4
        arguments = json.dumps({"id": id, "offset": start}, ensure_ascii=False)
        note = (
            f"[{end - start:,} of {len(text):,} characters are left out here. To read on, call "
            f'{self.name}{way} with {arguments}, or with that id and a literal text as "find".]'
        )
        shown = TextContent(text=f"{text[:start]}\n{note}\n{text[end:]}")
        images = [part for part in result.content if part.type == "image"]
        return result.model_copy(update={"text": shown.text, "content": (shown, *images)})

    def __call__(self, call: ToolCall) -> str:
        id, wanted = call.arguments["id"], call.arguments.get("find")
        start, length = int(call.arguments.get("offset", 0)), self._room()
        if (text := self._texts.get(id)) is None:
            raise ToolError("no result is kept under that id any more. Call its tool again.")
        if start >= len(text):
            raise ToolError(f"that result has only {len(text):,} characters.")
        if wanted:
            if (found := text.find(wanted, start)) < 0:
                return f"That text does not occur from offset {start} on."
            length = min(length, _FOUND_CHARS)
            start = max(start, found - min(_CHARS_BEFORE_FOUND, length // 4))
        end = min(start + length, len(text))
        onward = f"Go on at offset {end}." if end < len(text) else "That is the end."
        return f"{text[start:end]}\n[Characters {start} to {end} of {len(text)}. {onward}]"

    def _room(self) -> int:
        limit = self._limit() or MAX_KEPT_CHARS
        return max(limit - _NOTE_CHARS, limit // 2, 1)

    def _keep(self, call_id: str, text: str) -> str:
        with self._lock:
            # Some servers give every call the same id.
            id = next(each for each in _numbered(call_id[:100]) if each not in self.ids)
            self.ids.append(id)
            self._texts[id] = text
            while len(self._texts) > 1 and self._is_over_bound():
                del self._texts[next(iter(self._texts))]
            return id

    def _is_over_bound(self) -> bool:
        chars = sum(map(len, self._texts.values()))
        return chars > MAX_KEPT_CHARS or len(self._texts) > MAX_KEPT_RESULTS


def text_of(result: ToolResult) -> str:
    return "\n".join(part.text for part in result.content if part.type == "text")


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}_{number}" for number in count(2))
