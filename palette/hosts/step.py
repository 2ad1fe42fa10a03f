"""The tools of one step of a run: one request to the model, and the calls in its reply."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import Any

from palette import Access, Restriction, Tool


@dataclass
class Step:
    """The tools of the current step, as `Boundary.step` and `Boundary.declare` found them.

    Attributes:
        tools: The runtime tools and framework tools that the run may use, hidden or not.
        others: The names of the tools that are attached directly to the framework's agent.
        searches: For each tool that the step's reply loads by name, the arguments of that search.
    """

    tools: dict[str, Tool] = field(default_factory=dict)
    others: Collection[str] = ()
    searches: dict[str, dict[str, Any]] = field(default_factory=dict)


class StepRestriction(Restriction):
    """Keeps the tools that the framework rules out from one run, but not from its children.

    Attributes:
        shadowed: The runtime tools that have the same name as a directly attached tool.
        filtered: The tools that the framework's filters have removed from the request.
    """

    def __init__(self, runs_unlisted: bool) -> None:
        self.shadowed: frozenset[str] = frozenset()
        self.filtered: frozenset[str] = frozenset()
        self._filtered_access = Access.CALLABLE if runs_unlisted else Access.PASSED_THROUGH

    def access(self, name: str) -> Access:
        if name in self.shadowed:
            return Access.PASSED_THROUGH
        return self._filtered_access if name in self.filtered else Access.DECLARED

    def cache_key(self) -> Hashable:
        return self.shadowed, self.filtered, self._filtered_access
