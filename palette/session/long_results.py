"""Cuts a long result, and keeps the full text so that the model can read the rest.

The model gets the start and the end, with a note on how to call `tool_result`. That tool is
registered at the first cut, for that agent alone. The texts stay in memory, with a limit for each
agent and another for the whole runtime. Over a limit, the oldest texts are dropped.
"""

import hashlib
import json
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from weakref import WeakKeyDictionary, WeakSet

from palette.runtime import Agent, TenantKey, Tool, ToolCall, ToolError, ToolRuntime

TOOL_RESULT = "tool_result"
MAX_KEPT_CHARS = 32_000_000
MAX_KEPT_RESULTS = 100
"""These two limits apply to each agent. Its latest result is kept whatever its length."""
MAX_RUNTIME_BYTES = 256_000_000
"""The limit for all the agents of a runtime. The tenant that uses the most loses texts first."""

_REMEMBERED_IDS = 32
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

    def __init__(
        self, name: str, limit: Callable[[], int | None], tenant: TenantKey, budget: "_Budget"
    ) -> None:
        self.name, self.tenant, self._limit, self._budget = name, tenant, limit, budget
        self.call_ids: dict[str, None] = {}
        """The ids of the latest calls whose results were cut, even if the text was dropped."""
        self.count = 0
        self.kept_bytes = 0
        self._texts: dict[str, str] = {}

    def resume(self, call_ids: list[str], count: int) -> None:
        """Resume from a stored state, so that an id in the history is not reused for a new text."""
        self.call_ids, self.count = dict.fromkeys(call_ids), max(count, len(call_ids))

    def texts(self) -> dict[str, str]:
        """Return the texts that are kept, by id."""
        with self._budget.lock:
            return self._texts.copy()

    def restore(self, texts: dict[str, str]) -> None:
        """Keep texts that `texts` returned, perhaps in another process."""
        with self._budget.lock:
            for id in [id for id in texts if id not in self._texts]:
                self._store(id, texts[id])

    def drop_oldest(self) -> None:
        self.kept_bytes -= sys.getsizeof(self._texts.pop(next(iter(self._texts))))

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
            results = cls(name, limit, agent.tenant_key, _budgets.setdefault(runtime, _Budget()))
            tool = Tool(
                name=name,
                description="Read more of a result that was cut, from a place or from a text.",
                parameters=_PARAMETERS,
                annotations={"readOnlyHint": True, "openWorldHint": False},
                handler=results,
            )
            runtime.register(tool, agent)
            return results

    def shortened(self, text: str, id: str, via: str) -> str:
        """Return the start and end of a stored text, with a note on how to read the rest.

        `via` is the phrase to add if `tool_result` must be called through `tool_call`.
        """
        room = self._room()
        start, end = room * 3 // 4, len(text) - room // 4
        arguments = json.dumps({"id": id, "offset": start}, ensure_ascii=False)
        note = (
            f"[{end - start:,} of {len(text):,} characters are left out here. To read on, call "
            f'{self.name}{via} with {arguments}, or with that id and a literal text as "find".]'
        )
        return f"{text[:start]}\n{note}\n{text[end:]}"

    def keep(self, call_id: str, text: str) -> str:
        """Keep the text of a new result, and return the id by which to read it."""
        call_id = call_id[:100]
        with self._budget.lock:
            self.count += 1
            # Some servers repeat call ids.
            is_repeated = call_id in self.call_ids or call_id in self._texts
            earlier = [each for each in self.call_ids if each != call_id][1 - _REMEMBERED_IDS :]
            self.call_ids = dict.fromkeys([*earlier, call_id])
            return self._store(f"{call_id}_{self.count}" if is_repeated else call_id, text)

    def keep_once(self, call_id: str, text: str) -> str:
        """Keep a text that is passed again for each request, and return the same id each time."""
        digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
        with self._budget.lock:
            is_free = call_id and self._texts.get(call_id[:100], text) == text
            id = call_id[:100] if is_free else f"{call_id[:100]}_{digest}"
            return id if id in self._texts else self._store(id, text)

    def clear(self) -> None:
        with self._budget.lock:
            self._texts, self.kept_bytes = {}, 0

    def __call__(self, call: ToolCall) -> str:
        id, wanted = call.arguments["id"], call.arguments.get("find")
        start, length = int(call.arguments.get("offset", 0)), self._room()
        text = self._texts.get(id)
        if text is None:
            raise ToolError(
                "no result is kept under that id any more. The call itself did run, so do not "
                "repeat it if it changes anything."
            )
        if start >= len(text):
            raise ToolError(f"that result has only {len(text):,} characters.")
        if wanted:
            found = text.find(wanted, start)
            if found < 0:
                return f"That text does not occur from offset {start} on."
            length = min(length, _FOUND_CHARS)
            start = max(start, found - min(_CHARS_BEFORE_FOUND, length // 4))
        end = min(start + length, len(text))
        onward = f"Go on at offset {end}." if end < len(text) else "That is the end."
        return f"{text[start:end]}\n[Characters {start} to {end} of {len(text)}. {onward}]"

    def _room(self) -> int:
        limit = self._limit() or MAX_KEPT_CHARS
        return max(limit - _NOTE_CHARS, limit // 2, 1)

    def _store(self, id: str, text: str) -> str:
        self._texts[id] = text
        self.kept_bytes += sys.getsizeof(text)
        while len(self._texts) > 1 and self._is_over_bound():
            self.drop_oldest()
        self._budget.make_room(self)
        return id

    def _is_over_bound(self) -> bool:
        chars = sum(map(len, self._texts.values()))
        return chars > MAX_KEPT_CHARS or len(self._texts) > MAX_KEPT_RESULTS


class _Budget:
    """Limits the memory of one runtime's cut results. Weak references drop disposed agents."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._holders = WeakSet[LongResults]()

    def make_room(self, grown: LongResults) -> None:
        self._holders.add(grown)
        while sum(each.kept_bytes for each in self._holders) > MAX_RUNTIME_BYTES:
            holders = [each for each in self._holders if each.kept_bytes]
            by_tenant = Counter[TenantKey]()
            for each in holders:
                by_tenant[each.tenant] += each.kept_bytes
            # Within a tenant, evict last from the agent whose result was just cut, because its
            # model is about to read the rest.
            largest = max(
                holders, key=lambda h: (by_tenant[h.tenant], h is not grown, h.kept_bytes)
            )
            largest.drop_oldest()
            if not largest.kept_bytes:
                self._holders.remove(largest)


_budgets = WeakKeyDictionary[ToolRuntime, _Budget]()


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}_{number}" for number in count(2))
