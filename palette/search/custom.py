"""Fits a user's `Ranker`, which knows each name once, to scopes that may share names."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count

from palette.runtime import Tool
from palette.search.engine import Allowed, Ranker

_DECAY = 0.9
"""A `Ranker` gives no scores, so each place counts this much of the one before."""


class CustomIndex:
    def __init__(self, engine: "CustomEngine") -> None:
        self._engine = engine
        self.keys: dict[str, str] = {}
        """From each tool's name to the name that the ranker knows it by."""

    def update(self, added: Sequence[Tool], removed: Sequence[str]) -> None:
        self._engine.forget_closed()  # which frees their names
        self._engine.update(self, added, removed)

    def close(self) -> None:
        self._engine.closed.append(self)


class CustomEngine:
    """The ranker holds the tools of all scopes. A second tool of one name becomes `name#2`."""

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

        def is_meant(key: str) -> bool:
            name = self._names.get(key, key)
            nearest = next(filter(None, (index.keys.get(name) for index in indexes)), None)
            return nearest == key and bool(allowed.check(name))

        ranked = self._ranker.rank(query, is_meant)
        names = (self._names.get(key, key) for key in ranked if is_meant(key))
        return ((name, _DECAY**place) for place, name in enumerate(names))

    def unmentioned(
        self, indexes: Sequence[CustomIndex], query: str, allowed: Allowed, best: str | None
    ) -> list[str]:
        return []  # a `Ranker` does not tell

    def forget_closed(self) -> None:
        with suppress(IndexError):  # there is none left
            while index := self.closed.popleft():
                self.update(index, [], [*index.keys])

    def _free_key(self, name: str) -> str:
        return f"{name}#{next(self._numbers)}" if name in self._names else name
