"""Decides which tool a name refers to for one agent, and what the agent may do with that tool.

A name refers to the nearest tool: first the agent's local tools, then its scopes and those of its
ancestors, and last the global scope. The agent's access is the lowest `Access` that any of its
restrictions gives. Local and exempt tools skip restrictions, but request filters apply to all.
"""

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
    """The arguments of `ToolRuntime.filter_requests`."""

    keep: "Callable[[Agent | None, str], bool]"
    cache_key: "Callable[[Agent | None], Hashable] | None"


class Resolution(NamedTuple):
    """The tool that a name refers to, where it is registered, and the agent's access to it."""

    tool: Tool
    scope: Scope | None
    """None for a tool that is local to the agent."""
    access: Access
    """The lowest access that the agent's restrictions give to the tool."""
    filtered: bool
    """Whether a request filter leaves the tool out of requests. Programs can still see it."""
    for_programs: bool
    """Whether the agent's Code Mode programs may call the tool, provided that `access` allows."""

    @property
    def declared(self) -> bool:
        """Whether the agent's next request includes the tool."""
        return self.access is Access.DECLARED and not self.filtered

    def is_usable(self, for_request: bool) -> bool:
        """Return `declared` if `for_request`, and otherwise whether a program may call the tool."""
        if for_request:
            return self.declared
        return self.for_programs and self.access >= Access.CALLABLE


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
        """Return the nearest tool of this name with the agent's access, or None if none exists."""
        tool, scope = self.nearest(name)
        return None if tool is None else self.judge(tool, scope)

    def judge(self, tool: Tool, scope: Scope | None) -> Resolution:
        """Return the agent's access to `tool`, even if a nearer tool has the same name."""
        access, filtered = Access.DECLARED, False
        if scope and not tool.exempt:
            for binding in self.bindings:
                access = min(access, binding.access(tool.name, tool))
        for each in self.filters:
            filtered = filtered or not each.keep(self.agent, tool.name)
        programs_allow = self.programs is None or tool.exempt or tool.name in self.programs
        return Resolution(tool, scope, access, filtered, programs_allow and not tool.external)

    def withholding(self, name: str) -> list[Binding]:
        """Return the restrictions that keep the agent from calling a tool of this name."""
        tool, _ = self.nearest(name)
        return [each for each in self.bindings if each.access(name, tool) < Access.CALLABLE]

    def cache_key(self) -> Hashable | None:
        """Return a key for caching the answers of all the restrictions and request filters.

        The result is None if any of them has no cache key.
        """
        keys: set[Hashable] = {self.programs}
        for binding in self.bindings:
            key = binding.restriction.cache_key()
            if key is None:
                return None
            keys.add((type(binding.restriction), key, binding.inherited))
        for each in self.filters:
            if each.cache_key is None:
                return None
            keys.add((each, each.cache_key(self.agent)))
        return frozenset(keys)

    def roles_admit(self, tools: Sequence[Tool]) -> bool:
        """Return whether every role still allows all of these tools.

        A role is a plain function, so its answers can change while `cache_key` stays the same.
        """
        restrictions = [binding.restriction for binding in self.bindings]
        return all(each.admits_all(tools) for each in restrictions if isinstance(each, ToolFilter))

    def visible(self) -> list[Resolution]:
        """Return the tools whose access is `DECLARED`, in request order."""
        offered = [b.restriction.listing() for b in self.bindings if not b.inherited]
        listings = [listing for listing in offered if listing is not None]
        # A tool must be in every listing to be declared, so only the names in the shortest listing
        # need checking, plus exempt and local tools. That avoids a scan of all registered tools.
        shortest = min(listings, key=len, default={})
        names = set(shortest)
        for scope in self.scopes:
            names.update(scope.exempt if listings else scope.tools)
        positioned = []
        for name in names.union(self.local):
            found = self.resolve(name)
            if found and found.access is Access.DECLARED:
                ordered = listings if found.scope and not found.tool.exempt else ()
                position = max([listing.get(name, 0) for listing in ordered], default=0)
                positioned.append((position, name, found))
        return [found for _, _, found in sorted(positioned)]

    def registered_name(self, name: str) -> str:
        """Return the name of the tool that is `declared_as` this name, or else the name itself."""
        if self.scopes and self.nearest(name)[0] is None:
            shared = self.scopes[-1]
            return next((n for n in shared.exempt if shared.tools[n].declared_as == name), name)
        return name

    def nearest(self, name: str) -> tuple[Tool | None, Scope | None]:
        """Return the tool that a name refers to and its scope, ignoring restrictions."""
        if name in self.local:
            return self.local[name], None
        for scope in self.scopes:
            if tool := scope.tools.get(name):
                return tool, scope
        return None, None
