"""Restrictions: rules that limit which global and scoped tools an agent may have.

A restriction answers with an `Access` level for each tool name. Allow and deny lists, roles and
the palette's hiding of tools all use this one mechanism. A restriction is attached to one agent,
and a `Binding` applies it to that agent or a descendant. Descendants inherit only `EXCLUDED`, so a
plugin can hide a tool from a parent without forbidding it to the children.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING

from palette.runtime.deny_list import DenyList
from palette.runtime.patterns import Patterns
from palette.runtime.threads import is_async
from palette.runtime.tool import Tool

if TYPE_CHECKING:
    from palette.runtime.agents import Agent

logger = logging.getLogger("palette")

Role = Callable[[Tool], object]
"""Tells whether a tool matches, for `allow` or `deny` of `ToolRuntime.restrict`."""


class Access(IntEnum):
    """The levels of access that a restriction can give to a tool, strictest first."""

    EXCLUDED = 0
    """Unavailable to the agent and to its descendants."""
    PASSED_THROUGH = 1
    """Unavailable to the agent, but its descendants may have the tool."""
    CALLABLE = 2
    """Runs when called, but is left out of requests."""
    DECLARED = 3
    """Callable, and included in the agent's requests."""


class Restriction(ABC):
    """Base class for a custom rule on which tools an agent may have. Pass it to `restrict`.

    `access` is called on every lookup of a name, under the runtime's lock, so keep it quick. For a
    rule that depends on the `Tool` and not only on its name, pass a function to
    `ToolRuntime.restrict` instead.
    """

    __slots__ = ()

    binds_descendants = True
    """Set it to False if the rule forbids descendants nothing, such as one that only hides."""

    @abstractmethod
    def access(self, name: str) -> Access:
        """Return the access that an agent under this restriction has to the tool `name`."""

    def access_to(self, tool: Tool) -> Access:
        """Return the access to a registered tool. By default, that goes by its name alone."""
        return self.access(tool.name)

    def listing(self) -> Mapping[str, int] | None:
        """Map every name that may be `DECLARED` to its position in a request, or return None.

        None means that any name may be declared. With a listing, building a request takes no time
        for the tools that are left out. Tools with equal positions are sorted by name. Exempt and
        local tools have position 0.
        """
        return None

    def refusal(self, name: str) -> str | None:
        """Return the text of a `not_unlocked` error for `name`, or None for `unknown_tool`."""
        return None

    def cache_key(self) -> Hashable | None:
        """Return a value that changes whenever an answer of `access` does, or None.

        With a key, a search need not ask about every tool each time.
        """
        return None


class NameFilter(Restriction):
    """A restriction by allow and deny lists of names and patterns."""

    __slots__ = ("allow", "deny", "is_reviewed")

    def __init__(self, allow: Patterns | None, deny: DenyList) -> None:
        self.allow, self.deny = allow, deny
        self.is_reviewed = False
        """Whether the entries that match no tool have been logged."""

    def access(self, name: str) -> Access:
        return self._access(name, None)

    def access_to(self, tool: Tool) -> Access:
        return self._access(tool.name, tool.group)

    def listing(self) -> Mapping[str, int] | None:
        names = None if self.allow is None else self.allow.finite
        return None if names is None else dict.fromkeys(names, 0)

    def cache_key(self) -> Hashable:
        return self.allow, self.deny

    def _access(self, name: str, group: str | None) -> Access:
        is_allowed = self.allow is None or name in self.allow
        admitted = is_allowed and not self.deny.matches(name, group)
        return Access.DECLARED if admitted else Access.EXCLUDED


class ToolFilter(NameFilter):
    """A restriction with a role: an `allow` or `deny` function that takes a `Tool`.

    `access` gets only a name, so it covers only the name lists.
    """

    __slots__ = ("_allow", "_deny", "_has_failed", "_key")

    def __init__(self, names: NameFilter, allow: Role | None, deny: Role | None) -> None:
        super().__init__(names.allow, names.deny)
        self._allow, self._deny = allow, deny
        self._has_failed = False
        # With `self` as the cache key, a cache would keep alive everything that a role refers to.
        self._key = object()

    def access_to(self, tool: Tool) -> Access:
        return super().access_to(tool) if self.admits(tool) else Access.EXCLUDED

    def admits(self, tool: Tool) -> bool:
        try:
            is_allowed = self._allow is None or self._allow(tool)
            return bool(is_allowed and not (self._deny and self._deny(tool)))
        except Exception:
            if not self._has_failed:  # log once, as a role may fail for thousands of tools
                self._has_failed = True
                logger.exception(
                    "A role failed for %r. Each tool for which it raises is forbidden.", tool.name
                )
            return False

    def admits_all(self, tools: Sequence[Tool]) -> bool:
        """Return `all(map(self.admits, tools))`, in a third of the time."""
        try:
            are_allowed = self._allow is None or all(map(self._allow, tools))
            return are_allowed and not (self._deny and any(map(self._deny, tools)))
        except Exception:
            return False

    def cache_key(self) -> Hashable:
        return self._key


def restriction_of(
    allow: Iterable[str] | Role | None, deny: Iterable[str] | Role | None
) -> Restriction:
    """Build the restriction that `ToolRuntime.restrict` attaches for these arguments."""
    allowed = None if allow is None or callable(allow) else Patterns(allow)
    names = NameFilter(allowed, DenyList.of(() if deny is None or callable(deny) else deny))
    roles = [rule if callable(rule) else None for rule in (allow, deny)]
    if any(map(is_async, roles)):
        raise TypeError("A role must be a plain function. For a rule that waits, use a guard.")
    return names if roles == [None, None] else ToolFilter(names, *roles)


@dataclass(slots=True)
class Binding:
    """A restriction as it applies to `agent`. It is attached to `owner`: `agent` or an ancestor."""

    owner: "Agent"
    restriction: Restriction
    inherited: bool
    agent: "Agent" = field(repr=False)

    def access(self, name: str, tool: Tool | None = None) -> Access:
        """Return the access that the restriction gives `agent` to the tool `name`.

        An inherited restriction can only exclude: any other answer counts as `DECLARED`.

        Args:
            name: A tool's name.
            tool: The tool to pass to a role. By default, the tool that `name` refers to for
                `agent`.
        """
        if tool := tool or self._tool_named(name):
            answer = self.restriction.access_to(tool)
        else:
            answer = self.restriction.access(name)
        return Access.DECLARED if self.inherited and answer is not Access.EXCLUDED else answer

    def _tool_named(self, name: str) -> Tool | None:
        runtime = self.agent._agents._runtime
        with runtime.batch():
            return runtime.resolver(self.agent).nearest(name)[0] if self.agent.alive else None
