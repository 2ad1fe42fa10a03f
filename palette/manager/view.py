"""The tools as one agent may know them."""

from collections import Counter
from collections.abc import Callable, Iterator

from palette.manager.allow_list import AllowList
from palette.manager.config import TOOL_SEARCH
from palette.manager.results import Explanation
from palette.manager.scope_index import ToolCounts
from palette.manager.tool_index import ToolIndex
from palette.runtime import Access, Tool, ToolRuntime


class View:
    """Tells hidden tools from forbidden ones, by asking what the agent has without the palette.

    Its answers hold while the runtime's lock is held. After that they may be out of date.
    """

    def __init__(
        self, runtime: ToolRuntime, index: ToolIndex, allow_list: AllowList, for_program: bool
    ) -> None:
        self._lock = runtime.batch()
        self._resolver = resolver = runtime.resolver(allow_list.agent)
        resolver.bindings = [
            b for b in resolver.bindings if not isinstance(b.restriction, AllowList)
        ]
        self.is_unrestricted = not resolver.bindings and not resolver.filters
        """Whether no restriction of the host and no filter bears on the agent."""
        # A search serves the next request, unless a program makes it or only a program can.
        self._for_request = not for_program and resolver.passes_filters(TOOL_SEARCH)
        self.index = index
        self.allow_list = allow_list
        self.scopes = [index.of(scope) for scope in resolver.scopes]
        self._found: dict[str, Tool | None] = {}
        self._releases = self._lock.releases

    def is_current(self) -> bool:
        """Tell whether nobody else has held the lock since the view was made."""
        return self.is_unrestricted and self._lock.releases == self._releases + 1

    def tool(self, name: str) -> Tool | None:
        """Return the tool, if the palette manages it and a search may give it to the agent."""
        if name not in self._found:
            tool = self._managed(name)
            if tool and not self.is_unrestricted:
                with self._lock:  # the ranker asks from outside it, and restrictions rely on it
                    tool = tool if self._admits(name) else None
            self._found[name] = tool
        return self._found[name]

    def findable(self, name: str) -> bool:
        return (self._found.get(name) or self.tool(name)) is not None

    def group(self, label: str) -> list[str]:
        """Name the deferred tools in the group that has this label in the catalog."""
        names = {
            name
            for scope in self.scopes
            for group in scope.groups
            if (group or "other").casefold() == label.casefold()
            for name in scope.groups[group]
            if (tool := self.tool(name)) and tool.group == group
        }
        return sorted(names)

    def summary(self, tool: Tool) -> str:
        return next(s for s in self.scopes if tool.name in s.scope.tools).summary(tool)

    def permits(self, name: str) -> bool:
        """Whether the palette manages the tool, and the host lets the agent call it."""
        return bool(self._managed(name)) and not self.forbidden_by(name)

    def forbidden_by(self, name: str) -> str | None:
        """The id of the nearest agent on which the host forbids `name`."""
        return next((binding.owner.id for binding in self._resolver.withholding(name)), None)

    def has(self, name: str) -> bool:
        """Tell whether a permitted tool is visible to the agent."""
        return name in self.allow_list.unlocks or not self.index.defers(name)

    def is_unmanaged(self, name: str) -> bool:
        """Whether `name` is a local or an exempt tool, which the agent has whatever we do."""
        found = self._resolver.resolve(name)
        return found is not None and (found.scope is None or found.tool.exempt)

    def has_unmanaged(self, name: str) -> bool:
        """Tell whether `name` is a local or exempt tool that a search may report as visible."""
        passes = self._resolver.passes_filters
        return self.is_unmanaged(name) and (not self._for_request or passes(name))

    def matching(self, name: str, accept: Callable[[str], object]) -> list[str]:
        """Return `[name]` if it is accepted, or else the accepted tools with that short name."""
        if accept(name):
            return [name]
        alias = name.casefold()
        named = {each for scope in self.scopes for each in scope.aliases.get(alias, ())}
        return [*filter(accept, sorted({alias, *named}))]

    def ancestors_in_scope(self, name: str) -> Iterator[AllowList]:
        """Yield the ancestors that may learn of a tool: none above the owner of its scope."""
        found = self._resolver.resolve(name)
        if found and found.scope:  # one that is not registered may yet come in any scope
            allow_list = self.allow_list
            while allow_list.parent and allow_list.agent is not found.scope.owner:
                allow_list = allow_list.parent
                yield allow_list

    def hidden(self) -> list[Tool]:
        names = {n for scope in self.scopes for group in scope.groups.values() for n in group}
        return [*filter(None, map(self.tool, sorted(names - self.allow_list.unlocks.keys())))]

    def count_tools(self) -> ToolCounts:
        """Count the findable tools in the baseline, and the deferred ones of each group."""
        rules = self._resolver.cache_key()
        key = None if rules is None else (rules, self._for_request)
        per_scope = [
            s.count_tools(None if self.is_unrestricted else self._admits, key) for s in self.scopes
        ]
        shadowed = [tool for tool in self._shadowed() if self._admits(tool.name)]
        if len(per_scope) == 1 and not shadowed:
            return per_scope[0]
        deferred = Counter[str | None]()
        for each in per_scope:
            deferred.update(each.deferred)
        twice = [tool.group for tool in shadowed if self.index.defers(tool.name)]
        deferred.subtract(twice)
        baseline = sum(each.baseline for each in per_scope) - (len(shadowed) - len(twice))
        return ToolCounts(baseline, +deferred)

    def counts(self) -> tuple[int, int]:
        """Return how many findable tools are visible, and how many are hidden."""
        baseline, deferred = self.count_tools()
        unlocks = self.allow_list.unlocks
        unlocked = sum([self.index.defers(name) and self.findable(name) for name in unlocks])
        return baseline + unlocked, deferred.total() - unlocked

    def explain(self, name: str) -> Explanation:
        about = {"agent": self.allow_list.agent.id, "name": name}
        found = self._resolver.resolve(name)
        if found is None:
            return Explanation(**about, status="not_registered")
        if found.access < Access.CALLABLE:
            return Explanation(**about, status="forbidden", by=self.forbidden_by(name))
        if not (self.findable(name) or self.has_unmanaged(name)):
            return Explanation(**about, status="filtered")
        if found.scope is None:
            return Explanation(**about, status="local")
        if found.tool.exempt or not self.index.defers(name):
            return Explanation(**about, status="baseline")
        if unlock := self.allow_list.unlocks.get(name):
            return Explanation(**about, status="unlocked", by=unlock.by)
        return Explanation(**about, status="hidden")

    def _managed(self, name: str) -> Tool | None:
        found = self._resolver.resolve(name)
        return found.tool if found and found.scope and not found.tool.exempt else None

    def _admits(self, name: str) -> bool:
        access = self._resolver.access(name)
        if self._for_request:
            return access is Access.DECLARED and self._resolver.passes_filters(name)
        return access >= Access.CALLABLE

    def _shadowed(self) -> Iterator[Tool]:
        """The managed tools that a nearer tool of the same name hides."""
        nearer = [self._resolver.local]
        for scope in self._resolver.scopes:
            names = {
                name for tools in nearer if tools for name in tools.keys() & scope.tools.keys()
            }
            yield from (scope.tools[name] for name in names - scope.exempt)
            nearer.append(scope.tools)
