"""The tools as one agent may know them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial

from palette.manager.allow_list import AllowList
from palette.manager.config import TOOL_SEARCH
from palette.manager.results import Explanation, Related
from palette.manager.scope_index import Admission, ToolCounts
from palette.manager.tool_index import ToolIndex
from palette.runtime import Access, Resolution, Scope, Tool, ToolRuntime
from palette.search import Allowed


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
        self.is_unrestricted = not (resolver.bindings or resolver.filters or for_program)
        """Whether no restriction of the host and no filter bears on the agent."""
        # A search serves the next request, unless a program makes it or only a program can.
        search = resolver.resolve(TOOL_SEARCH) if resolver.filters else None
        self._for_request = not for_program and not (search and search.filtered)
        self.index = index
        self.allow_list = allow_list
        self.scopes = [index.of(scope) for scope in resolver.scopes]
        # Agents that have the global tools and nothing else all get the same answers.
        self._has_one_scope = len(self.scopes) == 1 and not resolver.local
        is_plain = self.is_unrestricted and self._has_one_scope
        self._found: dict[str, Tool] = self.scopes[0].found if is_plain else {}
        self._rules = None if self.is_unrestricted else resolver.cache_key()
        self._admitted_tools: Mapping[str, Tool] | None = None
        self._made_in = self._lock.mark()

    def is_current(self) -> bool:
        """Tell whether nobody else has held the lock since, and no live rule has changed."""
        has_same_rules = self._rules is not None and self._rules == self._resolver.cache_key()
        return (self.is_unrestricted or has_same_rules) and self._lock.is_next_turn_after(
            self._made_in
        )

    def tool(self, name: str) -> Tool | None:
        """Return the tool, if the palette manages it and a search may give it to the agent."""
        return self._found.get(name) or self._look_up(name)

    def allowed(self) -> Allowed:
        """Return what a ranker may give the agent."""
        if self.is_unrestricted:
            return Allowed(self.tool)
        subsets = [each.subset for each in self._admissions]
        if self._has_one_scope and self._rules is not None:
            self._admitted_tools = self._admissions[0].tools
        return Allowed(self.tool, subsets)

    def group(self, label: str) -> list[str]:
        """Name the deferred tools in the group that has this label in the catalog."""
        names = {
            name
            for scope in self.scopes
            for group in scope.labelled(label.casefold())
            for name in scope.groups[group]
            if (tool := self.tool(name)) and tool.group == group
        }
        return sorted(names)

    def labels(self) -> set[str]:
        """Name the groups in which the agent may have a tool."""
        return {*filter(None, self.count_tools().deferred)}

    def related(self, tools: list[Tool]) -> list[Related]:
        """Give each tool its short line."""
        if len(self.scopes) == 1:
            return self.scopes[0].related(tools)
        lines = []
        for tool in tools:
            for each in self.scopes:
                if tool.name in each.scope.tools:
                    lines += each.related([tool])
                    break
        return lines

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
        return found is not None and _is_unmanaged(found)

    def has_unmanaged(self, name: str) -> bool:
        """Tell whether `name` is a local or exempt tool that a search may report as visible."""
        found = self._resolver.resolve(name)
        return found is not None and _is_unmanaged(found) and found.is_usable(self._for_request)

    def matching(self, name: str, accept: Callable[[str], object]) -> list[str]:
        """Return `[name]` if it is accepted, or else the accepted tools with that short name."""
        if accept(name):
            return [name]
        alias = name.casefold()
        named = {each for scope in self.scopes for each in scope.aliases.get(alias, ())}
        return [*filter(accept, sorted({alias, *named}))]

    def highest_in_scope(self, name: str) -> AllowList:
        """Return the highest ancestor that may learn of a tool: the owner of its scope, at most."""
        found, top = self._resolver.resolve(name), self.allow_list
        if found and found.scope:  # one that is not registered may yet come in any scope
            while top.parent and top.agent is not found.scope.owner:
                top = top.parent
        return top

    def hidden(self) -> list[Tool]:
        names = {n for scope in self.scopes for group in scope.groups.values() for n in group}
        hidden = sorted(names - self.allow_list.unlocks.keys())
        stocked = [each.scope.tools for each in self.scopes if each.groups]
        if self.is_unrestricted and len(stocked) == 1 and not any(self._shadowed()):
            return [stocked[0][name] for name in hidden]  # each step of a framework's run asks
        return [*filter(None, map(self.tool, hidden))]

    def count_tools(self) -> ToolCounts:
        """Count the findable tools in the baseline, and the deferred ones of each group."""
        if self.is_unrestricted:
            per_scope = [scope.count_all() for scope in self.scopes]
            shadowed = [tool for _, tool in self._shadowed()]
        else:
            per_scope = [each.counts for each in self._admissions]
            shadowed = [
                tool
                for scope, tool in self._shadowed()
                if self._resolver.judge(tool, scope).is_usable(self._for_request)
            ]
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
        unlocked = sum([self.index.defers(name) and bool(self.tool(name)) for name in unlocks])
        return baseline + unlocked, deferred.total() - unlocked

    def explain(self, name: str) -> Explanation:
        about = {"agent": self.allow_list.agent.id, "name": name}
        found = self._resolver.resolve(name)
        if found is None:
            return Explanation(**about, status="not_registered")
        if found.access < Access.CALLABLE:
            return Explanation(**about, status="forbidden", by=self.forbidden_by(name))
        if not (self.tool(name) or self.has_unmanaged(name)):
            return Explanation(**about, status="filtered")
        if found.scope is None:
            return Explanation(**about, status="local")
        if found.tool.exempt or not self.index.defers(name):
            return Explanation(**about, status="baseline")
        if name in self.allow_list.unlocks:
            return Explanation(**about, status="unlocked", by=self.allow_list.asker(name).id)
        return Explanation(**about, status="hidden")

    @cached_property
    def _admissions(self) -> list[Admission]:
        key = None if self._rules is None else (self._rules, self._for_request)
        return [each.admission(partial(self._admitted, each.scope), key) for each in self.scopes]

    def _admitted(self, scope: Scope) -> list[str]:
        found = (self._resolver.judge(tool, scope) for tool in scope.tools.values())
        return [each.tool.name for each in found if each.is_usable(self._for_request)]

    def _look_up(self, name: str) -> Tool | None:
        if self._admitted_tools is not None:
            return self._admitted_tools.get(name)
        if self.is_unrestricted:
            found = self._managed(name)
        else:
            with self._lock:  # the ranker asks from outside it, and restrictions rely on it
                found = self._managed(name)
        if found is None or not found.is_usable(self._for_request):
            return None
        return self._found.setdefault(name, found.tool)

    def _managed(self, name: str) -> Resolution | None:
        found = self._resolver.resolve(name)
        return None if found is None or _is_unmanaged(found) else found

    def _shadowed(self) -> Iterator[tuple[Scope, Tool]]:
        """The managed tools that a nearer tool of the same name hides."""
        nearer = [self._resolver.local]
        for scope in self._resolver.scopes:
            names = {
                name for tools in nearer if tools for name in tools.keys() & scope.tools.keys()
            }
            yield from ((scope, scope.tools[name]) for name in names - scope.exempt)
            nearer.append(scope.tools)


def _is_unmanaged(found: Resolution) -> bool:
    return found.scope is None or found.tool.exempt
