"""Adapts a user's `Ranker` to the `Engine` interface.

A `Ranker` has one flat set of tool names, but several scopes may each have a tool with the same
name. So every tool gets a unique key: its name, or `name#2` if that is taken. The ranker sees only
keys. A search drops the keys of other agents' scopes, and maps the rest back to names.
"""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count

from palette.runtime import Tool
from palette.search.engine import Allowed, Ranker

_DECAY = 0.9
"""A `Ranker` gives no scores, so each result scores this fraction of the previous one."""


class CustomIndex:
    """One scope's part of the tools that the ranker holds."""

    def __init__(self, engine: "CustomEngine") -> None:
        self._engine = engine
        self.keys: dict[str, str] = {}
        """Maps each tool's name to its key in the ranker."""

    def update(self, added: Sequence[Tool], removed: Sequence[str]) -> None:
        self._engine.forget_closed()  # frees the names of closed indexes for reuse
        self._engine.update(self, added, removed)

    def close(self) -> None:
        # `close` must be quick, so the ranker is told at the next update or search.
        self._engine.closed.append(self)


class CustomEngine:
    """Keeps the tools of all scopes in one `Ranker`, each under a unique key."""

    def __init__(self, ranker: Ranker) -> None:
        self.closed: deque[CustomIndex] = deque()
        self._ranker = ranker
        self._names: dict[str, str] = {}
        self._numbers = count(2)
        self._lock = threading.Lock()

    def new_index(self) -> CustomIndex:
        return CustomIndex(self)

    def update(self, index: CustomIndex, added: Sequence[Tool], removed: Sequence[str]) -> None:
        with self._lock:
            keys = {t.name: index.keys.get(t.name) or self._free_key(t.name) for t in added}
            gone = {name: index.keys[name] for name in removed if name in index.keys}
            renamed = [
                t if keys[t.name] == t.name else t.model_copy(update={"name": keys[t.name]})
                for t in added
            ]
            self._ranker.update(renamed, [*gone.values()])
            for name, key in gone.items():
                del index.keys[name], self._names[key]
            index.keys.update(keys)
            self._names.update({key: name for name, key in keys.items()})

    def rank(
        self, indexes: Sequence[CustomIndex], query: str, allowed: Allowed
    ) -> Iterator[tuple[str, float]]:
        self.forget_closed()

        def is_findable(key: str) -> bool:
            name = self._names.get(key, key)
            for index in indexes:  # the nearest scope with this name shadows the others
                if name in index.keys:
                    return index.keys[name] == key and bool(allowed.check(name))
            return False

        ranked = self._ranker.rank(query, is_findable)
        names = (self._names.get(key, key) for key in ranked if is_findable(key))
        return ((name, _DECAY**place) for place, name in enumerate(names))

    def unmentioned(
        self, indexes: Sequence[CustomIndex], query: str, allowed: Allowed, best: str | None
    ) -> list[str]:
        return []  # a `Ranker` does not report which words it knows

    def forget_closed(self) -> None:
        """Remove the tools of closed indexes from the ranker."""
        with suppress(IndexError):  # raised when the queue is empty
            while index := self.closed.popleft():
                self.update(index, [], [*index.keys])

    def _free_key(self, name: str) -> str:
        return f"{name}#{next(self._numbers)}" if name in self._names else name
