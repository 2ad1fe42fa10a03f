"""The one mechanism that keeps global and scoped tools from an agent."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from palette.runtime.patterns import Patterns

if TYPE_CHECKING:
    from palette.runtime.agents import Agent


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

    It is asked anew for each name, under the runtime's lock, so keep it quick.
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

        With a key, a search need not ask about every tool in order to count them.
        """
        return None


@dataclass(frozen=True, slots=True)
class NameFilter(Restriction):
    """The plain restriction, by names and patterns."""

    allow: Patterns | None
    deny: Patterns

    def access(self, name: str) -> Access:
        admitted = name not in self.deny and (self.allow is None or name in self.allow)
        return Access.DECLARED if admitted else Access.EXCLUDED

    def listing(self) -> Mapping[str, int] | None:
        names = None if self.allow is None else self.allow.finite
        return None if names is None else dict.fromkeys(names, 0)

    def cache_key(self) -> Hashable:
        return self


class Binding(NamedTuple):
    """A restriction as it bears on one agent: its own, or inherited from `owner`."""

    owner: "Agent"
    restriction: Restriction
    inherited: bool

    def access(self, name: str) -> Access:
        """Return the restriction's answer. One that is inherited can only exclude a tool."""
        answer = self.restriction.access(name)
        return Access.DECLARED if self.inherited and answer is not Access.EXCLUDED else answer
