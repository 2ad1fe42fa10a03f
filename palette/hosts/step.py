"""The tools of one step of a run: one request to the model, and the calls in its reply."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

from palette import Access, Restriction, Tool


@dataclass
class Step:
    """What `Boundary.step` and `Boundary.declare` have learnt of a step.

    Attributes:
        tools: The tools that the run may have, hidden or not: the runtime's and the framework's.
        others: The names of the tools that are attached directly to the framework's agent.
    """

    tools: dict[str, Tool] = field(default_factory=dict)
    others: Collection[str] = ()


class StepRestriction(Restriction):
    """Keeps from one run, but not from its children, the tools that its framework rules out.

    Attributes:
        shadowed: The runtime's tools that have the name of a tool attached directly to the agent.
        filtered: The tools that the framework's filters have taken from the request.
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
