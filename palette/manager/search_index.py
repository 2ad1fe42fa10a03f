"""Keeps the ranker's index of each scope up to date, without blocking the runtime.

Indexing may be slow, so a change to a scope is only recorded in a `LazyIndex`. The next search
applies the changes, outside the runtime's lock. An `IndexPool` lets scopes with identical tools
share one index, and a `SearchIndex` tracks which index one scope uses.
"""

import hashlib
import logging
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_json

from palette.runtime import Scope, Tool, cached_per_tool
from palette.search import CustomEngine, Engine, Index

logger = logging.getLogger("palette")

_KEPT_UNUSED = 8


class LazyIndex:
    """A ranker's index, with the changes that are still to be applied to it."""

    def __init__(self, index: Index, tools: Iterable[Tool]) -> None:
        self.index = index
        self.users = 0
        self._known: set[str] = set()
        self._changes: dict[str, Tool | None] = {tool.name: tool for tool in tools}
        self._changes_lock = threading.Lock()
        self._update_lock = threading.Lock()

    def note(self, name: str, tool: Tool | None) -> None:
        """Record that `name` now refers to `tool`, or was removed if `tool` is None."""
        with self._changes_lock:
            if tool is None and name not in self._known:
                self._changes.pop(name, None)
            else:
                self._changes[name] = tool

    def current(self) -> Index:
        """Apply the changes, which may take long, and return the index."""
        with self._update_lock:
            if self._changes:
                self._update()
        return self.index

    def _update(self) -> None:
        with self._changes_lock:
            changes, self._changes = self._changes, {}
            self._known.update(changes)
        removed = [name for name, tool in changes.items() if tool is None]
        try:
            self.index.update([tool for tool in changes.values() if tool], removed)
        except BaseException:
            with self._changes_lock:  # the next search tries again
                self._changes = changes | self._changes
            raise
        with self._changes_lock:
            self._known.difference_update(removed)


class IndexPool:
    """Lets scopes with the same definitions share an index, and keeps the last few unused ones.

    Every run of a framework's agent registers the same tools in a new scope. With the pool, only
    the first run has to index them.
    """

    def __init__(self, engine: Engine[Any], hints: Mapping[str, list[str]]) -> None:
        self.engine = engine
        self.hints = hints
        self._shared: dict[bytes, LazyIndex] = {}
        self._unused: dict[bytes, None] = {}

    def with_hints(self, tool: Tool) -> Tool:
        """Return the tool as the ranker should see it, with the config's hints added."""
        hints = self.hints.get(tool.name)
        return tool.model_copy(update={"hints": (*tool.hints, *hints)}) if hints else tool

    def new_index(self, tools: Iterable[Tool]) -> LazyIndex:
        return LazyIndex(self.engine.new_index(), map(self.with_hints, tools))

    def acquire(self, tools: list[Tool]) -> tuple[bytes, LazyIndex]:
        """Return the shared index of these tools, and the key with which to `release` it."""
        key = hashlib.sha256(
            b"".join(sorted(_digest(self.with_hints(tool)) for tool in tools))
        ).digest()
        if key not in self._shared:
            self._shared[key] = self.new_index(tools)
        self._unused.pop(key, None)
        self._shared[key].users += 1
        return key, self._shared[key]

    def release(self, key: bytes) -> None:
        self._shared[key].users -= 1
        if not self._shared[key].users:
            self._unused[key] = None
        self.drop_unused(keep=_KEPT_UNUSED)

    def forget_closed(self) -> None:
        """Tell a user's ranker now of the tools that are gone. Call it outside the lock."""
        if isinstance(self.engine, CustomEngine):
            try:
                self.engine.forget_closed()
            except Exception:
                logger.exception("The ranker failed to drop its tools")

    def drop_unused(self, keep: int = 0) -> None:
        while len(self._unused) > keep:
            oldest = next(iter(self._unused))
            del self._unused[oldest]
            self._shared.pop(oldest).index.close()


class SearchIndex:
    """One scope's index. It is shared through the pool until the scope changes after a search."""

    def __init__(self, pool: IndexPool, scope: Scope) -> None:
        self._pool = pool
        self._scope = scope
        self._may_share = scope.owner is not None
        self._key: bytes | None = None
        self._lazy: LazyIndex | None = None

    def open(self) -> LazyIndex:
        if self._lazy is None:
            tools = [tool for tool in self._scope.tools.values() if not tool.exempt]
            if self._may_share:
                self._key, self._lazy = self._pool.acquire(tools)
            else:
                self._lazy = self._pool.new_index(tools)
        return self._lazy

    def note(self, name: str, tool: Tool | None) -> None:
        """Record a change to the scope. A shared index must not change, so the scope leaves it."""
        if self._key:
            self.close()
            self._may_share = False
        elif self._lazy:
            self._lazy.note(name, self._pool.with_hints(tool) if tool and not tool.exempt else None)

    def close(self) -> None:
        if self._key:
            self._pool.release(self._key)
        elif self._lazy:
            self._lazy.index.close()
        self._key = self._lazy = None


@cached_per_tool
def _digest(tool: Tool) -> bytes:
    """Return a hash of every part of the tool that a ranker may read."""
    texts = tool.name, tool.description, tool.group, tool.parameters, tool.annotations, tool.hints
    return hashlib.sha256(to_json(texts)).digest()
