"""One scope's tools, sorted into baseline and groups, so that no question needs a full scan."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

from palette.manager.search_index import SearchIndex
from palette.manager.summaries import Summaries
from palette.runtime import Scope, Tool, split_name

_CACHED_COUNTS = 64


class ToolCounts(NamedTuple):
    baseline: int
    deferred: Counter[str | None]
    """By group."""


class ScopeIndex:
    """Read and changed under the runtime's lock. Exempt tools are not in it."""

    def __init__(self, scope: Scope, defers: Callable[[str], bool], search: SearchIndex) -> None:
        self.scope = scope
        self.search = search
        self.baseline: set[str] = set()
        self.groups: dict[str | None, set[str]] = {}
        """The names of the deferred tools."""
        self.aliases: dict[str, set[str]] = {}
        """From a name in lower case, with or without its server's prefix, to other full names."""
        self._defers = defers
        self._summaries: dict[str | None, Summaries] = {}
        self._counts: dict[Hashable, ToolCounts] = {}
        for tool in scope.tools.values():
            self.add(tool)

    def add(self, tool: Tool) -> None:
        if not tool.exempt:
            self._counts.clear()
            if self._defers(tool.name):
                if tool.group in self._summaries:
                    self._summaries[tool.group].add(tool)
                self.groups.setdefault(tool.group, set()).add(tool.name)
            else:
                self.baseline.add(tool.name)
            for alias in _aliases(tool.name):
                self.aliases.setdefault(alias, set()).add(tool.name)

    def remove(self, tool: Tool) -> None:
        self._counts.clear()
        self.baseline.discard(tool.name)
        if tool.group in self._summaries and tool.name in self.groups.get(tool.group, ()):
            self._summaries[tool.group].remove(tool)
        _discard(self.groups, tool.group, tool.name)
        for alias in _aliases(tool.name):
            _discard(self.aliases, alias, tool.name)

    def summary(self, tool: Tool) -> str:
        """Return a short line on a deferred tool. Its group's boilerplate is found on first use."""
        if tool.group not in self._summaries:
            tools = [self.scope.tools[name] for name in self.groups.get(tool.group, ())]
            self._summaries[tool.group] = Summaries(tools)
        return self._summaries[tool.group].line(tool)

    def count_tools(self, admits: Callable[[str], bool] | None, key: Hashable | None) -> ToolCounts:
        """Count the tools that `admits` lets through, or all. With a `key`, the count is kept."""
        if counts := self._counts.get(key):
            return counts
        count = len if admits is None else lambda names: sum(map(admits, names))
        deferred = Counter({group: count(names) for group, names in self.groups.items()})
        counts = ToolCounts(count(self.baseline), +deferred)
        if key is not None:
            if len(self._counts) >= _CACHED_COUNTS:
                del self._counts[next(iter(self._counts))]
            self._counts[key] = counts
        return counts


@lru_cache(maxsize=4096)  # each run of a framework registers the same names again
def _aliases(name: str) -> frozenset[str]:
    return frozenset([name.casefold(), split_name(name)[1].casefold()]) - {name}


def _discard(table: dict[Any, set[str]], key: str | None, name: str) -> None:
    if key in table:
        table[key].discard(name)
        if not table[key]:
            del table[key]
