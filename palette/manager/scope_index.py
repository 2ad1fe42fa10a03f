"""One scope's tools, sorted into baseline and groups, so that no question needs a full scan."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

from palette.manager.results import Related
from palette.manager.search_index import SearchIndex
from palette.manager.summaries import Summaries
from palette.runtime import Scope, Tool, split_name
from palette.search import Subset

_KEPT_ADMISSIONS = 128


class ToolCounts(NamedTuple):
    baseline: int
    deferred: Counter[str | None]
    """By group."""


class Admission(NamedTuple):
    """The tools of a scope that one set of rules lets through."""

    counts: ToolCounts
    tools: dict[str, Tool]
    subset: Subset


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
        self.found: dict[str, Tool] = {}
        """What names have resolved to since the last change, for agents with this scope alone."""
        self._lines: defaultdict[str | None, dict[str, Related]] = defaultdict(dict)
        self._labels: dict[str, list[str | None]] = {}
        self._defers = defers
        self._summaries: dict[str | None, Summaries] = {}
        self._admissions: dict[Hashable, Admission] = {}
        self._all: ToolCounts | None = None
        for tool in scope.tools.values():
            self.add(tool)

    def add(self, tool: Tool) -> None:
        if not tool.exempt:
            self._forget_answers(tool)
            if self._defers(tool.name):
                if tool.group in self._summaries:
                    self._summaries[tool.group].add(tool)
                self.groups.setdefault(tool.group, set()).add(tool.name)
            else:
                self.baseline.add(tool.name)
            for alias in _aliases(tool.name):
                self.aliases.setdefault(alias, set()).add(tool.name)

    def remove(self, tool: Tool) -> None:
        self._forget_answers(tool)
        self.baseline.discard(tool.name)
        if tool.group in self._summaries and tool.name in self.groups.get(tool.group, ()):
            self._summaries[tool.group].remove(tool)
        _discard(self.groups, tool.group, tool.name)
        for alias in _aliases(tool.name):
            _discard(self.aliases, alias, tool.name)

    def related(self, tools: list[Tool]) -> list[Related]:
        """Return a short line on each deferred tool."""
        return [self._lines[tool.group].get(tool.name) or self._line(tool) for tool in tools]

    def labelled(self, label: str) -> list[str | None]:
        """Return the groups that the catalog calls so, in lower case."""
        if not self._labels:
            for group in self.groups:
                self._labels.setdefault((group or "other").casefold(), []).append(group)
        return self._labels.get(label, [])

    def count_all(self) -> ToolCounts:
        if self._all is None:
            deferred = Counter({group: len(names) for group, names in self.groups.items()})
            self._all = ToolCounts(len(self.baseline), deferred)
        return self._all

    def admission(self, names: Callable[[], list[str]], key: Hashable | None) -> Admission:
        """Sort out the tools that `names()` gives. With a `key`, the answer is kept."""
        if admission := self._admissions.pop(key, None):
            self._admissions[key] = admission  # so that the least recently used is first
            return admission
        tools = self.scope.tools
        admitted = {name: tools[name] for name in names() if name not in self.scope.exempt}
        deferred = Counter(tools[name].group for name in admitted if name not in self.baseline)
        counts = ToolCounts(len(admitted) - deferred.total(), deferred)
        admission = Admission(counts, admitted, Subset(admitted))
        if key is not None:
            if len(self._admissions) >= _KEPT_ADMISSIONS:
                del self._admissions[next(iter(self._admissions))]
            self._admissions[key] = admission
        return admission

    def _line(self, tool: Tool) -> Related:
        if tool.group not in self._summaries:  # a group's boilerplate is found on first use
            tools = [self.scope.tools[name] for name in self.groups.get(tool.group, ())]
            self._summaries[tool.group] = Summaries(tools)
        line = self._summaries[tool.group].line(tool)
        return self._lines[tool.group].setdefault(
            tool.name, Related(name=tool.name, description=line)
        )

    def _forget_answers(self, changed: Tool) -> None:
        self._all, self.found, self._labels = None, {}, {}
        self._lines.pop(changed.group, None)
        self._admissions.clear()


@lru_cache(maxsize=4096)  # each run of a framework registers the same names again
def _aliases(name: str) -> frozenset[str]:
    return frozenset([name.casefold(), split_name(name)[1].casefold()]) - {name}


def _discard(table: dict[Any, set[str]], key: str | None, name: str) -> None:
    if key in table:
        table[key].discard(name)
        if not table[key]:
            del table[key]
