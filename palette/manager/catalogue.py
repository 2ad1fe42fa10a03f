"""The global tools as the palette sorts them, kept so that no question needs a full scan."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from palette.manager.config import PaletteConfig
from palette.manager.index import Index
from palette.runtime import Access, Binding, NameFilter, Patterns, Tool, ToolRuntime


class Catalogue:
    """Read and changed under the runtime's lock. Exempt tools are not in it."""

    def __init__(self, runtime: ToolRuntime, config: PaletteConfig, index: Index) -> None:
        self._runtime = runtime
        self.tools: dict[str, Tool] = {}
        self._by_alias: dict[str, set[str]] = {}
        self._filtered_groups = lru_cache(maxsize=64)(self._count)
        self.index = index
        self.configure(config, index)
        self.refresh(tool.name for tool in runtime.tools())

    def configure(self, config: PaletteConfig, index: Index) -> None:
        self.config = config
        self._always_visible = frozenset(config.always_visible)
        self._defer, self._keep = Patterns(config.defer), Patterns(config.keep)
        self.baseline: set[str] = set()
        """The registered tools that are not deferred."""
        self._groups: Counter[str | None] = Counter()
        self._filtered_groups.cache_clear()
        for tool in self.tools.values():
            self._add(tool)
            if index is not self.index:
                index.note(tool.name, tool)
        self.index = index

    def defers(self, name: str) -> bool:
        if name in self.tools:
            return name not in self.baseline
        return self._matches_defer(name)

    def refresh(self, names: Iterable[str] | None = None) -> None:
        """Catch up with the runtime on `names`; by default, on the changes of an open batch."""
        for name in self._runtime.unannounced() if names is None else names:
            old, new = self.tools.get(name), self._runtime.get(name)
            if new and new.exempt:
                new = None
            if new is not old:
                if old:
                    self._remove(old)
                if new:
                    self._add(new)
                self.index.note(name, new)
                self._filtered_groups.cache_clear()

    def called(self, alias: str) -> list[str]:
        """The tools with this name, in any case, with or without their server's prefix."""
        return sorted(self._by_alias.get(alias.casefold(), ()))

    def deferred_groups(self, bindings: list[Binding]) -> Counter[str | None]:
        """How many deferred tools of each group `bindings` admit. Do not change the result."""
        if not bindings:
            return self._groups
        filters = [b.restriction for b in bindings if isinstance(b.restriction, NameFilter)]
        if len(filters) == len(bindings):
            return self._filtered_groups(frozenset(filters))
        return self._count(bindings)

    def _count(self, rules: list[Binding] | frozenset[NameFilter]) -> Counter[str | None]:
        return Counter(
            tool.group
            for name, tool in self.tools.items()
            if name not in self.baseline and all(r.access(name) >= Access.CALLABLE for r in rules)
        )

    def _matches_defer(self, name: str) -> bool:
        return name in self._defer and name not in self._always_visible and name not in self._keep

    def _add(self, tool: Tool) -> None:
        self.tools[tool.name] = tool
        if self._matches_defer(tool.name):
            self._groups[tool.group] += 1
        else:
            self.baseline.add(tool.name)
        for alias in _aliases(tool):
            self._by_alias.setdefault(alias, set()).add(tool.name)

    def _remove(self, tool: Tool) -> None:
        del self.tools[tool.name]
        if tool.name in self.baseline:
            self.baseline.remove(tool.name)
        else:
            self._groups[tool.group] -= 1
            if not self._groups[tool.group]:
                del self._groups[tool.group]
        for alias in _aliases(tool):
            self._by_alias[alias].remove(tool.name)
            if not self._by_alias[alias]:
                del self._by_alias[alias]


def _aliases(tool: Tool) -> set[str]:
    return {tool.name.casefold(), tool.short_name.casefold()}
