"""The one answer to "what is this name, for this agent?"."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from palette.runtime.patterns import Patterns
from palette.runtime.restrictions import Access, Binding, ToolFilter
from palette.runtime.scope import Scope
from palette.runtime.tool import Tool

if TYPE_CHECKING:
    from palette.runtime.agents import Agent


class RequestFilter(NamedTuple):
    keep: "Callable[[Agent | None, str], bool]"
    cache_key: "Callable[[Agent | None], Hashable] | None"


class Resolution(NamedTuple):
    """The tool that a name means, where it is registered, and how far the agent may have it."""

    tool: Tool
    scope: Scope | None
    """None for a tool that is local to the agent."""
    access: Access
    """How far the restrictions admit it."""
    filtered: bool
    """Whether a request filter leaves it out, so that only a program is told of it."""
    for_programs: bool
    """Whether the agent's programs may call it, as far as its `access` goes."""

    @property
    def declared(self) -> bool:
        """Whether the agent's next request holds the tool."""
        return self.access is Access.DECLARED and not self.filtered

    def is_usable(self, for_request: bool) -> bool:
        """Whether a request may declare the tool, or else whether a program may call it."""
        return (
            self.declared if for_request else self.for_programs and self.access >= Access.CALLABLE
        )


@dataclass(slots=True)
class Resolver:
    """Everything that decides which tools one agent has. Use it under the runtime's lock.

    Listing, lookup, search and execution all ask this class, so they cannot disagree. A plugin
    leaves its own restriction out of `bindings` to learn what the agent would have without it.
    """

    agent: "Agent | None"
    local: Mapping[str, Tool]
    scopes: Sequence[Scope]
    """Nearest first, so the global scope is last."""
    bindings: Sequence[Binding]
    filters: Sequence[RequestFilter]
    programs: Patterns | None = None

    def resolve(self, name: str) -> Resolution | None:
        """The nearest tool of this name, or None if the agent's scopes have none."""
        tool, scope = self.nearest(name)
        return None if tool is None else self.judge(tool, scope)

    def judge(self, tool: Tool, scope: Scope | None) -> Resolution:
        """How far the agent may have a tool of one of its scopes, were it the nearest."""
        access, filtered = Access.DECLARED, False
        if scope and not tool.exempt:
            for binding in self.bindings:
                access = min(access, binding.access(tool.name, tool))
        for each in self.filters:
            filtered = filtered or not each.keep(self.agent, tool.name)
        is_named = self.programs is None or tool.exempt or tool.name in self.programs
        return Resolution(tool, scope, access, filtered, is_named and not tool.external)

    def withholding(self, name: str) -> list[Binding]:
        """The restrictions that keep the agent from calling a tool of this name."""
        tool, _ = self.nearest(name)
        return [each for each in self.bindings if each.access(name, tool) < Access.CALLABLE]

    def cache_key(self) -> Hashable | None:
        """A value that stands for all answers of the restrictions and filters, if they have one."""
        keys: set[Hashable] = {self.programs}
        for binding in self.bindings:
            if (key := binding.restriction.cache_key()) is None:
                return None
            keys.add((type(binding.restriction), key, binding.inherited))
        for each in self.filters:
            if each.cache_key is None:
                return None
            keys.add((each, each.cache_key(self.agent)))
        return frozenset(keys)

    def roles_admit(self, tools: Sequence[Tool]) -> bool:
        """Tell whether every role still admits these tools.

        A role is a plain function, so its answers can change while `cache_key` stays the same.
        """
        restrictions = [binding.restriction for binding in self.bindings]
        return all(each.admits_all(tools) for each in restrictions if isinstance(each, ToolFilter))

    def visible(self) -> list[Resolution]:
        """The tools that every restriction declares, in request order."""
        offered = [b.restriction.listing() for b in self.bindings if not b.inherited]
        listings = [listing for listing in offered if listing is not None]
        # Any listing holds all that can be declared, so the shortest spares a scan of the rest.
        shortest = min(listings, key=len, default={})
        names = set(shortest)
        for scope in self.scopes:
            names.update(scope.exempt if listings else scope.tools)
        placed = []
        for name in names.union(self.local):
            if (found := self.resolve(name)) and found.access is Access.DECLARED:
                ordered = listings if found.scope and not found.tool.exempt else ()
                place = max([listing.get(name, 0) for listing in ordered], default=0)
                placed.append((place, name, found))
        return [found for _, _, found in sorted(placed)]

    def nearest(self, name: str) -> tuple[Tool | None, Scope | None]:
        """Return the tool that a name means and its scope, before any restriction is asked."""
        if name in self.local:
            return self.local[name], None
        for scope in self.scopes:
            if tool := scope.tools.get(name):
                return tool, scope
        return None, None
