"""A lesson is what one tenant has learnt about one query: the tools that it lately led to."""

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
    """All that one conversation says about a query. Saying it again adds nothing."""

    at: float
    conversation: str
    weights: dict[str, float]


@dataclass(frozen=True)
class Lesson:
    """Queries with the same words share a lesson, so that a frequent one cannot drown the rest.

    Attributes:
        query: The latest wording.
        ballots: Those of the latest conversations, oldest first.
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
        """The conversation that taught it, if no other has confirmed it."""
        return self.ballots[0].conversation if len(self.ballots) == 1 else None

    def with_vote(self, vote: Vote) -> Self:
        others = [each for each in self.ballots if each.conversation != vote.conversation]
        own = next((each.weights for each in self.ballots if each not in others), {})
        weight = max(own.get(vote.tool, 0), 1 if vote.is_direct else _INDIRECT_WEIGHT)
        weights = dict([*(own | {vote.tool: weight}).items()][-_MAX_TOOLS_IN_BALLOT:])
        ballots = [*others, Ballot(vote.at, vote.conversation, weights)][-_KEPT_BALLOTS:]
        return replace(self, query=vote.query, ballots=(*ballots,))

    def since(self, cutoff: float) -> Self | None:
        """Return the lesson without its older ballots, or None if it has no others."""
        if all(each.at >= cutoff for each in self.ballots):
            return self
        ballots = [each for each in self.ballots if each.at >= cutoff]
        return replace(self, ballots=(*ballots,)) if ballots else None

    def shares(self) -> dict[str, float]:
        """Return each tool's weight, where the most frequent tool has 1."""
        totals: dict[str, float] = {}
        for ballot in self.ballots:
            for tool, weight in ballot.weights.items():
                totals[tool] = totals.get(tool, 0) + weight
        most = max(totals.values())
        # One indirect vote beside a direct one is mostly the answer to the agent's next query.
        return {tool: total / most for tool, total in totals.items() if total >= min(most, 1)}


@lru_cache(maxsize=1024)
def stems_of(query: str) -> Stems:
    # A number in a query is mostly an argument's value.
    stems = [word.stem for word in words(query) if not word.stem.isdigit()]
    return frozenset([*dict.fromkeys(stems)][:_MAX_WORDS])
