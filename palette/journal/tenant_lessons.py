"""One tenant's lessons, and the boosts that they give to a new query.

This is a nearest-neighbour search. An inverted index finds the lessons that share the most words
with the query, and each of them supports its tools according to the cosine similarity of the words,
weighted by rarity. The result depends only on which lesson is in which slot, never on the order in
which lessons arrived, so all workers rank alike.
"""

import math
from array import array
from bisect import bisect_left, insort

import numpy as np

from palette.journal.lessons import Lesson, Stems

_READ_PER_WORD = 128
"""The most lessons to read for one word. Any others can still be found by their rarer words."""
_NEIGHBOURS = 8
_MAX_BOOSTS = 3
_UNRELATED = 0.05
_SAME_QUERY = 0.8
"""A lesson at least this similar to the query may put its tool in first place."""
_MAX_GUESS = 0.99
"""The largest boost from a less similar lesson. It cannot displace the ranker's top result."""
_STRENGTH = 2.5


class TenantLessons:
    """An index of lessons by word stem, by age, and by sole voter."""

    def __init__(self) -> None:
        self.slot_of: dict[Stems, int] = {}
        self._lessons: dict[int, Lesson] = {}
        self._slots_by_stem: dict[str, array[int]] = {}
        self._by_age: list[tuple[float, int]] = []
        self._by_sole_voter: dict[str, set[int]] = {}

    def __len__(self) -> int:
        return len(self._lessons)

    def add(self, slot: int, lesson: Lesson) -> None:
        self._lessons[slot], self.slot_of[lesson.stems] = lesson, slot
        insort(self._by_age, (lesson.at, slot))
        for stem in lesson.stems:
            insort(self._slots_by_stem.setdefault(stem, array("i")), slot)
        if voter := lesson.sole_voter:
            self._by_sole_voter.setdefault(voter, set()).add(slot)

    def remove(self, slot: int) -> None:
        lesson = self._lessons.pop(slot)
        if self.slot_of.get(lesson.stems) == slot:  # the query may have moved to another slot
            del self.slot_of[lesson.stems]
        del self._by_age[bisect_left(self._by_age, (lesson.at, slot))]
        for stem in lesson.stems:
            slots = self._slots_by_stem[stem]
            del slots[bisect_left(slots, slot)]
            if not slots:
                del self._slots_by_stem[stem]
        if voter := lesson.sole_voter:
            self._by_sole_voter[voter].remove(slot)
            if not self._by_sole_voter[voter]:
                del self._by_sole_voter[voter]

    def oldest(self) -> int:
        """Return the slot of the oldest lesson."""
        return self._by_age[0][1]

    def taught_only_by(self, conversation: str) -> set[int]:
        return self._by_sole_voter.get(conversation, set())

    def boosts(self, stems: Stems) -> dict[str, float]:
        weights = {stem: self._weight(stem) for stem in sorted(stems)}
        length = sum(weights.values())
        support: dict[str, float] = {}
        nearest: dict[str, float] = {}
        for slot in sorted(self._neighbours(stems, weights)):
            lesson = self._lessons[slot]
            # `fsum` is exact, so the result does not depend on a set's iteration order.
            shared = math.fsum([weights[stem] for stem in lesson.stems & stems])
            others = math.fsum([self._weight(stem) for stem in lesson.stems - stems])
            similarity = shared / math.sqrt(length * (shared + others))
            if similarity > _UNRELATED:
                for tool, share in lesson.shares().items():
                    support[tool] = support.get(tool, 0) + share * similarity**2
                    nearest[tool] = max(nearest.get(tool, 0), share * similarity)
        best = sorted(support, key=lambda tool: (-support[tool], tool))[:_MAX_BOOSTS]
        return {tool: _boost(support[tool], nearest[tool]) for tool in best}

    def _weight(self, stem: str) -> float:
        """Return a word's squared IDF, smoothed so that it stays moderate with few lessons."""
        return math.log((len(self) + 20) / (len(self._slots_by_stem.get(stem, ())) + 1)) ** 2

    def _neighbours(self, stems: Stems, weights: dict[str, float]) -> set[int]:
        """Return the slots of the lessons that share the most weight with a query."""
        known = [stem for stem in weights if stem in self._slots_by_stem]
        if not known:
            return set()
        postings = [self._slots_by_stem[stem][-_READ_PER_WORD:] for stem in known]
        slots = np.frombuffer(b"".join(postings), np.intc)
        slot_weights = np.array([weights[stem] for stem in known]).repeat([*map(len, postings)])
        shared = np.bincount(slots, slot_weights)[slots]
        best = slots[np.argsort(-shared, kind="stable")[: _NEIGHBOURS * len(known)]]
        same_words = [self.slot_of[stems]] if stems in self.slot_of else []
        return {*same_words, *[*dict.fromkeys(best.tolist())][:_NEIGHBOURS]}


def _boost(support: float, nearest: float) -> float:
    if nearest >= _SAME_QUERY:
        return 1 + nearest**2
    return min(_MAX_GUESS, _STRENGTH * math.sqrt(support))
