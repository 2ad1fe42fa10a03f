"""A lesson is what one tenant has learnt about one query: the tools that it recently led to.

Each conversation's votes for a query are merged into one ballot, and a lesson keeps only the latest
few ballots. One conversation therefore cannot dominate, and outdated answers fade away.
"""

import json
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

from palette.journal.events import Vote
from palette.search import words

_MAX_WORDS = 32
_KEPT_BALLOTS = 5
_MAX_TOOLS_IN_BALLOT = 4
_INDIRECT_WEIGHT = 0.6

Stems = frozenset[str]


class Ballot(NamedTuple):
    """One conversation's votes for one query, as a weight per tool. Repeated votes add nothing."""

    at: float
    conversation: str
    weights: dict[str, float]


@dataclass(frozen=True)
class Lesson:
    """The recent ballots for one query.

    Queries with the same word stems share a lesson, so that a frequent query cannot crowd out the
    others.

    Attributes:
        query: The latest wording.
        ballots: The ballots of the latest conversations, oldest first.
    """

    tenant: str
    query: str
    stems: Stems
    ballots: tuple[Ballot, ...] = ()

    @classmethod
    def from_json(cls, text: str) -> Self:
        tenant, query, ballots = json.loads(text)
        return cls(tenant, query, stems_of(query), (*map(Ballot._make, ballots),))

    def to_json(self) -> str:
        return json.dumps([self.tenant, self.query, self.ballots])

    @property
    def at(self) -> float:
        return self.ballots[-1].at

    @property
    def sole_voter(self) -> str | None:
        """The conversation that taught this lesson, or None if another has confirmed it."""
        return self.ballots[0].conversation if len(self.ballots) == 1 else None

    def with_vote(self, vote: Vote) -> Self:
        """Return a copy with the vote merged into its conversation's ballot, which becomes last."""
        others = [each for each in self.ballots if each.conversation != vote.conversation]
        earlier = next((each.weights for each in self.ballots if each not in others), {})
        weight = max(earlier.get(vote.tool, 0), 1 if vote.is_direct else _INDIRECT_WEIGHT)
        merged = earlier | {vote.tool: weight}
        weights = dict(list(merged.items())[-_MAX_TOOLS_IN_BALLOT:])
        ballots = [*others, Ballot(vote.at, vote.conversation, weights)][-_KEPT_BALLOTS:]
        return replace(self, query=vote.query, ballots=tuple(ballots))

    def since(self, cutoff: float) -> Self | None:
        """Return the lesson without the ballots from before `cutoff`, or None if none remain."""
        if all(each.at >= cutoff for each in self.ballots):
            return self
        ballots = [each for each in self.ballots if each.at >= cutoff]
        return replace(self, ballots=(*ballots,)) if ballots else None

    def shares(self) -> dict[str, float]:
        """Return each tool's total weight, scaled so that the top tool has 1."""
        totals: dict[str, float] = {}
        for ballot in self.ballots:
            for tool, weight in ballot.weights.items():
                totals[tool] = totals.get(tool, 0) + weight
        most = max(totals.values())
        # Ignore a single indirect vote next to a direct one. Such a tool is usually the answer to
        # the agent's next query, not to this one.
        return {tool: total / most for tool, total in totals.items() if total >= min(most, 1)}


@lru_cache(maxsize=1024)
def stems_of(query: str) -> Stems:
    # A number in a query is usually an argument's value, which says nothing about the tool.
    stems = [word.stem for word in words(query) if not word.stem.isdigit()]
    return frozenset([*dict.fromkeys(stems)][:_MAX_WORDS])
