"""The one answer to "what is this name, for this agent?"."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from palette.runtime.restrictions import Access, Binding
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

    def resolve(self, name: str) -> Resolution | None:
        """The nearest tool of this name, or None if the agent's scopes have none."""
        if name in self.local:
            return Resolution(self.local[name], None, Access.DECLARED)
        for scope in self.scopes:
            if tool := scope.tools.get(name):
                unrestricted = tool.exempt or not self.bindings
                return Resolution(
                    tool, scope, Access.DECLARED if unrestricted else self.access(name)
                )
        return None

    def access(self, name: str) -> Access:
        """How far the restrictions admit a tool of this name, registered or not."""
        access = Access.DECLARED
        for binding in self.bindings:
            access = min(access, binding.access(name))
        return access

    def withholding(self, name: str) -> list[Binding]:
        """The restrictions that keep the agent from calling a tool of this name."""
        return [binding for binding in self.bindings if binding.access(name) < Access.CALLABLE]

    def passes_filters(self, name: str) -> bool:
        """Whether the request filters let a request declare a tool of this name."""
        return all(each.keep(self.agent, name) for each in self.filters)

    def cache_key(self) -> Hashable | None:
        """A value that stands for all answers of the restrictions and filters, if they have one."""
        keys: set[Hashable] = set()
        for binding in self.bindings:
            if (key := binding.restriction.cache_key()) is None:
                return None
            keys.add((type(binding.restriction), key, binding.inherited))
        for each in self.filters:
            if each.cache_key is None:
                return None
            keys.add((each, each.cache_key(self.agent)))
        return frozenset(keys)

    def visible(self) -> list[Tool]:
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
                placed.append((place, name, found.tool))
        return [tool for _, _, tool in sorted(placed)]
