"""The one mechanism that keeps global and scoped tools from an agent."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING

from palette.runtime.patterns import Patterns
from palette.runtime.threads import is_async
from palette.runtime.tool import Tool, split_name

if TYPE_CHECKING:
    from palette.runtime.agents import Agent

logger = logging.getLogger("palette")

Role = Callable[[Tool], object]


class Access(IntEnum):
    """How far a restriction admits a tool, strictest first."""

    EXCLUDED = 0
    """Kept from the agent and from its descendants."""
    PASSED_THROUGH = 1
    """Kept from the agent, but not from its descendants."""
    CALLABLE = 2
    """Runs when called, but is left out of requests."""
    DECLARED = 3
    """In the agent's requests."""


class Restriction(ABC):
    """A plugin's own rule on which tools an agent may have. Pass it to `ToolRuntime.restrict`.

    It is asked anew for each name, under the runtime's lock, so keep it quick. For a rule that
    goes by what a tool is, pass a function to `restrict` instead.
    """

    __slots__ = ()

    @abstractmethod
    def access(self, name: str) -> Access:
        """Return how far an agent under this restriction may have the tool `name`."""

    def listing(self) -> Mapping[str, int] | None:
        """Return every name that this may declare, with its place in a request, or None for any.

        With a listing, a request costs nothing for the tools left out. Equal places go by name.
        Exempt and local tools have place 0.
        """
        return None

    def refusal(self, name: str) -> str | None:
        """Return the text of a `not_unlocked` error for `name`, or None to call it unknown."""
        return None

    def cache_key(self) -> Hashable | None:
        """Return a value that changes whenever an answer of `access` does, or None.

        With a key, a search need not ask about every tool each time.
        """
        return None


@dataclass(frozen=True, slots=True)
class NameFilter(Restriction):
    """The plain restriction, by names and patterns."""

    allow: Patterns | None
    deny: Patterns
    deny_short: Patterns
    """The same in lower case, for names without their server's prefix."""

    def access(self, name: str) -> Access:
        # A search finds a tool by its short name too. To allow by that would allow too much.
        server, short = split_name(name)
        is_denied = name in self.deny or (server and short.casefold() in self.deny_short)
        admitted = not is_denied and (self.allow is None or name in self.allow)
        return Access.DECLARED if admitted else Access.EXCLUDED

    def listing(self) -> Mapping[str, int] | None:
        names = None if self.allow is None else self.allow.finite
        return None if names is None else dict.fromkeys(names, 0)

    def cache_key(self) -> Hashable:
        return self


class ToolFilter(Restriction):
    """The restriction by functions of a tool. `Binding` asks it about the tool itself."""

    __slots__ = ("_allow", "_deny", "_has_failed", "_key", "_names")

    def __init__(self, names: NameFilter, allow: Role | None, deny: Role | None) -> None:
        self._names, self._allow, self._deny = names, allow, deny
        self._has_failed = False
        self._key = object()  # not `self`, or a cache would keep alive all that a role refers to

    def access(self, name: str) -> Access:
        return self._names.access(name)

    def admits(self, tool: Tool) -> bool:
        try:
            is_allowed = self._allow is None or self._allow(tool)
            return bool(is_allowed and not (self._deny and self._deny(tool)))
        except Exception:
            if not self._has_failed:  # it may fail for thousands of tools
                self._has_failed = True
                logger.exception("A role failed for %r. It forbids each such tool.", tool.name)
            return False

    def admits_all(self, tools: Sequence[Tool]) -> bool:
        """Return `all(map(self.admits, tools))`, in a third of the time."""
        try:
            are_allowed = self._allow is None or all(map(self._allow, tools))
            return are_allowed and not (self._deny and any(map(self._deny, tools)))
        except Exception:
            return False

    def listing(self) -> Mapping[str, int] | None:
        return self._names.listing()

    def cache_key(self) -> Hashable:
        return self._key


def restriction_of(
    allow: Iterable[str] | Role | None, deny: Iterable[str] | Role | None
) -> Restriction:
    """Make the restriction that `ToolRuntime.restrict` attaches for these arguments."""
    allowed = None if allow is None or callable(allow) else Patterns(allow)
    denied = Patterns(() if deny is None or callable(deny) else deny)
    names = NameFilter(allowed, denied, denied.casefolded())
    roles = [rule if callable(rule) else None for rule in (allow, deny)]
    if any(map(is_async, roles)):
        raise TypeError("A role must be a plain function. For a rule that waits, use a guard.")
    return names if roles == [None, None] else ToolFilter(names, *roles)


@dataclass(slots=True)
class Binding:
    """A restriction as it bears on `agent`: its own, or inherited from `owner`."""

    owner: "Agent"
    restriction: Restriction
    inherited: bool
    agent: "Agent" = field(repr=False)

    def access(self, name: str, tool: Tool | None = None) -> Access:
        """Return how far the restriction admits a name. One that is inherited can only exclude.

        Args:
            name: A tool's name.
            tool: The tool for a role to judge. By default, the one that the name means for `agent`.
        """
        if isinstance(self.restriction, ToolFilter):
            tool = tool or self._tool_named(name)
            if tool and not self.restriction.admits(tool):
                return Access.EXCLUDED
        answer = self.restriction.access(name)
        return Access.DECLARED if self.inherited and answer is not Access.EXCLUDED else answer

    def _tool_named(self, name: str) -> Tool | None:
        runtime = self.agent._agents._runtime
        with runtime.batch():
            return runtime.resolver(self.agent).nearest(name)[0] if self.agent.alive else None
