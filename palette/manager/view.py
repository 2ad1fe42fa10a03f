"""The tools that one agent may find, as the palette sees them.

A view asks the runtime which tools the agent would have without the palette. Each of those tools is
in the baseline, hidden or unlocked. Any other tool is forbidden, and a view never lists or counts
it. The palette *manages* every tool that is neither local to the agent nor exempt.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property, partial

from palette.manager.allow_list import AllowList
from palette.manager.catalog import Catalog, groups_in
from palette.manager.config import TOOL_SEARCH
from palette.manager.inventory import Group, Inventory, label_of
from palette.manager.results import Explanation, Related
from palette.manager.scope_index import Admission
from palette.manager.tool_index import ToolIndex
from palette.runtime import (
    MAX_NAME_CHARS,
    Access,
    LoosePatterns,
    Resolution,
    Scope,
    Tool,
    ToolRuntime,
    normalized,
    split_name,
    without_namespace,
)
from palette.search import Allowed


class View:
    """One agent's tools. The answers may be out of date once the runtime's lock is released."""

    def __init__(
        self, runtime: ToolRuntime, index: ToolIndex, allow_list: AllowList, for_program: bool
    ) -> None:
        self._lock = runtime.batch()
        self._resolver = resolver = runtime.resolver(allow_list.agent)
        resolver.bindings = [
            each for each in resolver.bindings if not isinstance(each.restriction, AllowList)
        ]
        self._is_unrestricted = not (resolver.bindings or resolver.filters or for_program)
        # A search normally finds tools for the model's next request. It finds tools for Code Mode
        # if a program is searching, or if a filter keeps `tool_search` itself out of requests.
        search = resolver.resolve(TOOL_SEARCH) if resolver.filters else None
        self._for_request = not for_program and not (search and search.filtered)
        self.index, self.config = index, index.config
        self.allow_list = allow_list
        self.scopes = [index.of(scope) for scope in resolver.scopes]

    # One tool

    def tool(self, name: str) -> Tool | None:
        """Return the tool, if the palette manages it and a search may give it to the agent."""
        found = self._managed(name)
        return found.tool if found and found.is_usable(self._for_request) else None

    def tools(self, names: Iterable[str]) -> list[Tool]:
        """Return `tool(name)` for each name, leaving out None."""
        if not self._is_unrestricted:
            return [*filter(None, map(self.tool, names))]
        nearest = map(self._resolver.nearest, names)
        return [tool for tool, scope in nearest if tool and scope and not tool.exempt]

    def permits(self, name: str) -> bool:
        """Return whether the palette manages the tool, and the host lets the agent call it."""
        return bool(self._managed(name)) and not self.forbidden_by(name)

    def forbidden_by(self, name: str) -> str | None:
        """Return the id of the nearest agent with a host restriction that forbids `name`."""
        return next((binding.owner.id for binding in self._resolver.withholding(name)), None)

    def is_visible(self, name: str) -> bool:
        """Return whether a permitted tool is unlocked or in the baseline."""
        return name in self.allow_list.unlocks or not self.defers(name)

    def defers(self, name: str) -> bool:
        """Return whether the agent's tool of this name is hidden until it is unlocked."""
        tool, _ = self._resolver.nearest(name)
        return self.index.defers(name) and not (tool and tool.always_visible)

    def is_unmanaged(self, name: str) -> bool:
        """Return whether `name` is a local or an exempt tool, which the palette never hides."""
        found = self._resolver.resolve(name)
        return found is not None and _is_unmanaged(found)

    def has_unmanaged(self, name: str) -> bool:
        """Return whether `name` is a local or exempt tool that a search may report as visible."""
        found = self._resolver.resolve(name)
        return found is not None and _is_unmanaged(found) and found.is_usable(self._for_request)

    def related(self, tool: Tool) -> Related:
        """Return the one-line summary with which a search lists a hidden tool."""
        for each in self.scopes[:-1]:
            if tool.name in each.scope.tools:
                return each.related(tool)
        return self.scopes[-1].related(tool)

    def highest_in_scope(self, name: str) -> AllowList:
        """Return the list of the highest ancestor that a tool may be shared with.

        That is the owner of the tool's scope, or the root for a global tool.
        """
        found, top = self._resolver.resolve(name), self.allow_list
        # Do not share an unregistered tool with ancestors: it may later be registered in a scope
        # below them.
        if found and found.scope:
            while top.parent and top.agent is not found.scope.owner:
                top = top.parent
        return top

    def explain(self, name: str) -> Explanation:
        about = {"agent": self.allow_list.agent.id, "name": name}
        found = self._resolver.resolve(name)
        if found is None:
            return Explanation(**about, status="not_registered")
        if found.access < Access.CALLABLE:
            return Explanation(**about, status="forbidden", by=self.forbidden_by(name))
        if not found.is_usable(self._for_request):
            return Explanation(**about, status="filtered")
        if found.scope is None:
            return Explanation(**about, status="local")
        if found.tool.exempt or not self.defers(name):
            return Explanation(**about, status="baseline")
        if name in self.allow_list.unlocks:
            return Explanation(**about, status="unlocked", by=self.allow_list.unlocked_by(name).id)
        return Explanation(**about, status="hidden")

    def statuses(self, scope: Scope) -> dict[str, list[str]]:
        """Return the names of a scope's tools by what `explain` says of each before any unlock.

        The status `forbidden` is followed by how many levels above the agent the restriction is.
        """
        depths = {agent: depth for depth, agent in enumerate(self.allow_list.agent.lineage())}
        names: dict[str, list[str]] = {}
        for tool in scope.tools.values():
            found = self._resolver.judge(tool, scope)
            if found.access < Access.CALLABLE:
                bindings = self._resolver.bindings
                owners = (b.owner for b in bindings if b.access(tool.name, tool) < Access.CALLABLE)
                status = f"forbidden {depths.get(next(owners, self.allow_list.agent))}"
            elif not found.is_usable(self._for_request):
                status = "filtered"
            elif tool.exempt or tool.always_visible or not self.index.defers(tool.name):
                status = "baseline"
            else:
                status = "hidden"
            names.setdefault(status, []).append(tool.name)
        return names

    def rules_by_depth(self) -> Hashable | None:
        """Return a key that is equal for agents whose `statuses` are, or None if there is none."""
        if self._is_unrestricted:
            return ()
        lineage = [*self.allow_list.agent.lineage()]
        places = [
            (lineage.index(b.owner), b.restriction.cache_key()) for b in self._resolver.bindings
        ]
        rules = self._rules_key()
        return None if rules is None else (rules, *places)

    # Names

    def matching(self, name: str, accept: Callable[[str], object]) -> list[str]:
        """Return `[name]` if it is accepted, or else the accepted tools with that short name.

        Case does not matter for a name that is not exact.
        """
        if accept(name):
            return [name]
        folded = name.casefold()
        return [
            each
            for each in self._spelled_like(name)
            if folded in (each.casefold(), split_name(each)[1].casefold()) and accept(each)
        ]

    def meant_by(self, name: str) -> list[str]:
        """Return the tools that a model means by a name in any style, with or without a group."""
        if closest := self.matching(name, self.tool):
            return closest
        name = without_namespace(name)
        return self.matching(name, self.tool) or [*filter(self.tool, self._spelled_like(name))]

    # All the tools

    def allowed(self) -> Allowed:
        """Return which tools a ranker may give the agent. The result works outside the lock."""
        if self._is_unrestricted:
            # The indexes hold only the agent's scopes, so only a local tool can shadow a result.
            local = frozenset(self._resolver.local)
            return Allowed(lambda name: name not in local)
        return Allowed(
            self.tool_under_lock, [each.subset for each in self._admissions if each.subset]
        )

    def tool_under_lock(self, name: str) -> Tool | None:
        """Return `tool(name)` for a caller outside the lock. Restrictions rely on the lock."""
        with self._lock:
            return self.tool(name)

    def group(self, label: str) -> list[str]:
        """Return the names of the deferred tools in the group with this label, in any style."""
        labels = {
            each for scope in self.scopes for each in scope.labels_like(label.removeprefix("mcp__"))
        }
        if not labels:
            return []
        groups = [
            inventory.groups[each]
            for inventory in self._inventories
            for each in labels & {*inventory.groups}
        ]
        return sorted(name for group in groups for name in group.tools if self.tool(name))

    def fitting(self, pattern: str) -> list[str]:
        """Return the names of the deferred tools that fit a `*` pattern."""
        fits = LoosePatterns.of([pattern[:MAX_NAME_CHARS]]).match
        groups = [group for each in self._inventories for group in each.groups.values()]
        names = [t.name for group in groups for t in group.tools.values() if fits(t.name, t.group)]
        return sorted(filter(self.tool, names))

    def labels(self) -> set[str]:
        """Return the labels of the groups in which the agent has a deferred tool."""
        return {label for inventory in self._inventories for label in inventory.groups}

    def hidden(self) -> list[Tool]:
        """Return the tools that a search could unlock, sorted by name."""
        groups = [g for each in self.scopes for g in each.unrestricted.inventory.groups.values()]
        names = {name for group in groups for name in group.tools}
        return self.tools(sorted(names - self.allow_list.unlocks.keys()))

    def counts(self) -> tuple[int, int]:
        """Return how many findable tools are visible, and how many are hidden."""
        baseline = sum(len(each.baseline) for each in self._inventories)
        deferred = sum(each.deferred_count for each in self._inventories)
        unlocked = sum(self.defers(n) and bool(self.tool(n)) for n in self.allow_list.unlocks)
        return baseline + unlocked, deferred - unlocked

    def catalog(self) -> Catalog:
        """Return the catalog. It is rebuilt if a role now forbids a tool that it names."""
        if not self._resolver.roles_admit(self._cached_catalog().named_tools):
            for scope in self.scopes:
                scope.forget_admission(self._rules_key())
            del self._admissions, self._inventories
        return self._cached_catalog()

    def groups(self) -> dict[str, list[Group]]:
        """Return the deferred tools that the agent may find, by their group's label."""
        return groups_in(self._inventories)

    def is_removed(self, name: str) -> bool:
        """Return whether a tool is no longer registered, and would not be forbidden if it were."""
        return self._resolver.resolve(name) is None and not self.forbidden_by(name)

    def may_name_server(self, server: str) -> bool:
        """Return whether the agent has tools of an MCP server, or might once that is running."""
        label = label_of(server)
        if any(label in each.unrestricted.inventory.groups for each in self.scopes):
            return label in self.labels()
        hints = {"readOnlyHint": True}
        example = Tool(name=f"mcp__{server}__tool", handler=repr, annotations=hints)
        return self._resolver.judge(example, self._resolver.scopes[-1]).is_usable(self._for_request)

    def not_named_in_catalog(self, tools: list[Tool]) -> list[Tool]:
        """Return the tools in `tools` whose group the catalog only counts."""
        named = self._cached_catalog().named_labels if tools else ()
        return [tool for tool in tools if label_of(tool.group) not in named]

    def _cached_catalog(self) -> Catalog:
        return self._admissions[0].catalog(self._inventories, self.config)

    @cached_property
    def _admissions(self) -> list[Admission]:
        """For each scope, the tools that the host's restrictions and request filters allow."""
        if self._is_unrestricted:
            return [scope.unrestricted for scope in self.scopes]
        rules = self._rules_key()
        admissions = [s.admission(rules, partial(self._admits, s.scope)) for s in self.scopes]
        # Keep the weakly cached admissions alive for as long as the restricted agents live.
        owners = {binding.owner for binding in self._resolver.bindings}
        for allow_list in self.allow_list.lineage():
            if allow_list.agent in owners:
                allow_list.admissions[self._for_request] = admissions
        return admissions

    @cached_property
    def _inventories(self) -> list[Inventory]:
        """The tools that the agent may find in each scope."""
        return [
            admission.inventory.without(shadowed) if shadowed else admission.inventory
            for admission, shadowed in zip(self._admissions, self._shadowed(), strict=True)
        ]

    def _rules_key(self) -> tuple[object, bool] | None:
        key = self._resolver.cache_key()
        return None if key is None else (key, self._for_request)

    def _admits(self, scope: Scope, tool: Tool) -> bool:
        return self._resolver.judge(tool, scope).is_usable(self._for_request)

    def _shadowed(self) -> Iterator[list[Tool]]:
        """Yield, for each scope, the tools that a nearer tool with the same name shadows."""
        nearer = [self._resolver.local]
        for scope in self._resolver.scopes:
            names = {name for tools in nearer for name in tools.keys() & scope.tools.keys()}
            yield [scope.tools[name] for name in names - scope.exempt]
            nearer.append(scope.tools)

    def _spelled_like(self, name: str) -> list[str]:
        spelling = normalized(name)
        return sorted({n for each in self.scopes for n in each.names_by_spelling.get(spelling, ())})

    def _managed(self, name: str) -> Resolution | None:
        found = self._resolver.resolve(name)
        return None if found is None or _is_unmanaged(found) else found


def _is_unmanaged(found: Resolution) -> bool:
    return found.scope is None or found.tool.exempt
