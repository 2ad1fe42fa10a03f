"""Past queries, and their votes for the tools that they led to.

The past queries nearest to a new one, by the cosine of their words, vote with that similarity.
Queries with the same words are one voter however often they come, so that no flood drowns the rest.
"""

import math
from array import array
from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from palette.search import words

MAX_QUERIES = 12_000
"""Of all tenants together. Beyond it, the tenant with the most forgets its least recent one."""

_MAX_WORDS = 32
_KEPT_OUTCOMES = 5
_READ_PER_WORD = 128
"""A common word leads to its latest queries only. The others are found by their rarer words."""
_VOTERS = 8
_MAX_BOOSTS = 3
_UNRELATED = 0.05
_SAME = 0.8
"""From this similarity on, a past query may decide the first place."""
_GUESS = 0.99
"""The most that any other boost gets. It leaves the ranker's first place alone."""
_STRENGTH = 2.5
_INDIRECT = 0.6

Stems = frozenset[str]


class Lesson(NamedTuple):
    tenant: str
    query: str
    tool: str
    is_direct: bool
    """Whether the query loaded or listed the tool."""


class Lessons:
    """What all tenants have learnt. Use it under one lock."""

    def __init__(self) -> None:
        self._tenants: dict[str, _PastQueries] = {}
        self._size = 0

    def add(self, lesson: Lesson) -> None:
        if not (stems := _stems(lesson.query)):
            return
        past = self._tenants.get(lesson.tenant) or self._tenants.setdefault(
            lesson.tenant, _PastQueries()
        )
        self._size += past.add(stems, lesson.tool, 1 if lesson.is_direct else _INDIRECT)
        if self._size > MAX_QUERIES:
            self._shrink()

    def boosts(self, tenant: str, query: str) -> dict[str, float]:
        past = self._tenants.get(tenant)
        return past.boosts(_stems(query)) if past else {}

    def _shrink(self) -> None:
        tenant, past = max(self._tenants.items(), key=lambda item: len(item[1].slots))
        past.drop_oldest()
        self._size -= 1
        if not past.slots:
            del self._tenants[tenant]


class _Query(NamedTuple):
    stems: Stems
    outcomes: list[tuple[str, float]]
    """The latest tools that it led to, each with a weight."""


class _PastQueries:
    """One tenant's."""

    def __init__(self) -> None:
        self.slots: OrderedDict[Stems, int] = OrderedDict()
        self._queries: list[_Query] = []
        self._free: list[int] = []
        self._postings: dict[str, array[int]] = {}

    def add(self, stems: Stems, tool: str, weight: float) -> bool:
        """Return whether the query is a new one."""
        is_new = stems not in self.slots
        if is_new:
            self.slots[stems] = slot = self._free.pop() if self._free else len(self._queries)
            self._queries[slot : slot + 1] = [_Query(stems, [])]
            for stem in stems:
                self._postings.setdefault(stem, array("i")).append(slot)
        self.slots.move_to_end(stems)
        outcomes = self._queries[self.slots[stems]].outcomes
        outcomes[:] = [*outcomes, (tool, weight)][-_KEPT_OUTCOMES:]
        return is_new

    def drop_oldest(self) -> None:
        stems, slot = self.slots.popitem(last=False)
        self._free.append(slot)
        for stem in stems:
            self._postings[stem].remove(slot)
            if not self._postings[stem]:
                del self._postings[stem]

    def boosts(self, stems: Stems) -> dict[str, float]:
        weights = {stem: self._weight(stem) for stem in sorted(stems)}
        length = sum(weights.values())
        votes: dict[str, float] = {}
        nearest: dict[str, float] = {}
        for slot in self._candidates(stems, weights):
            past = self._queries[slot]
            shared = sum([weights[stem] for stem in past.stems & stems])
            others = sum([self._weight(stem) for stem in past.stems - stems])
            similarity = shared / math.sqrt(length * (shared + others))
            if similarity > _UNRELATED:
                for tool, share in _shares(past.outcomes).items():
                    votes[tool] = votes.get(tool, 0) + share * similarity**2
                    nearest[tool] = max(nearest.get(tool, 0), share * similarity)
        best = sorted(votes, key=lambda tool: (-votes[tool], tool))[:_MAX_BOOSTS]
        return {tool: _boost(votes[tool], nearest[tool]) for tool in best}

    def _weight(self, stem: str) -> float:
        """The square of a word's rarity. The margins keep it mild while there are few queries."""
        return math.log((len(self.slots) + 20) / (len(self._postings.get(stem, ())) + 1)) ** 2

    def _candidates(self, stems: Stems, weights: dict[str, float]) -> set[int]:
        """The queries that share the most weight with this one."""
        known = [stem for stem in weights if stem in self._postings]
        if not known:
            return set()
        lists = [self._postings[stem][-_READ_PER_WORD:] for stem in known]
        slots = np.frombuffer(b"".join(lists), np.intc)
        each = np.array([weights[stem] for stem in known]).repeat([*map(len, lists)])
        shared = np.bincount(slots, each)[slots]
        best = slots[np.argsort(-shared, kind="stable")[: _VOTERS * len(known)]]
        same = [self.slots[stems]] if stems in self.slots else []
        return {*same, *[*dict.fromkeys(best.tolist())][:_VOTERS]}


def _stems(query: str) -> Stems:
    # A number in a query is mostly an argument's value.
    stems = [word.stem for word in words(query) if not word.stem.isdigit()]
    return frozenset([*dict.fromkeys(stems)][:_MAX_WORDS])


def _shares(outcomes: list[tuple[str, float]]) -> dict[str, float]:
    """Each tool's weight, where the most frequent has 1."""
    totals: dict[str, float] = {}
    for tool, weight in outcomes:
        totals[tool] = totals.get(tool, 0) + weight
    most = max(totals.values())
    # One indirect outcome beside a direct one is mostly the answer to the agent's next query.
    return {tool: total / most for tool, total in totals.items() if total >= min(most, 1)}


def _boost(votes: float, nearest: float) -> float:
    if nearest >= _SAME:
        return 1 + nearest**2
    return min(_GUESS, _STRENGTH * math.sqrt(votes))
