"""Brings catalogue changes to the ranker at the next search, outside the runtime's lock."""

import threading
from collections.abc import Callable, Iterable

from palette.runtime import Tool
from palette.search import LexicalRanker, Ranker


class Index:
    def __init__(self, choice: str | Ranker) -> None:
        self.choice = choice
        self._ranker = _ranker(choice)
        self._known: set[str] = set()
        self._changes: dict[str, Tool | None] = {}
        self._changes_lock = threading.Lock()
        self._update_lock = threading.Lock()

    def note(self, name: str, tool: Tool | None) -> None:
        """`name` now is `tool`, or is gone."""
        with self._changes_lock:
            if tool is None and name not in self._known:
                self._changes.pop(name, None)
            else:
                self._changes[name] = tool

    def rank(self, query: str, allowed: Callable[[str], bool]) -> Iterable[str]:
        with self._update_lock:
            if self._changes:
                self._update()
        return self._ranker.rank(query, allowed)

    def _update(self) -> None:
        with self._changes_lock:
            changes, self._changes = self._changes, {}
            self._known.update(changes)
        removed = [name for name, tool in changes.items() if tool is None]
        try:
            self._ranker.update([tool for tool in changes.values() if tool], removed)
        except BaseException:
            with self._changes_lock:  # the next search tries again
                self._changes = changes | self._changes
            raise
        with self._changes_lock:
            self._known.difference_update(removed)


def _ranker(choice: str | Ranker) -> Ranker:
    if not isinstance(choice, str):
        return choice
    if choice == "lexical":
        return LexicalRanker()
    from palette.search.semantic import SemanticRanker, model_named

    return SemanticRanker(model_named(choice))
