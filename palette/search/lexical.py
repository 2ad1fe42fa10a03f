"""The default ranker: field-weighted BM25 that forgives typos, prefixes and other verbs."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from palette.runtime import Tool
from palette.search.document import Document, analyse, phrase
from palette.search.postings import Postings, Scores
from palette.search.stop_words import PARTICLES, VAGUE_WORDS
from palette.search.text import Word, joined, parted, words
from palette.search.vocabulary import Vocabulary

_RELATIVE_FLOOR = 0.2
"""A match is weak below this share of the best one's score."""
_MINOR = PARTICLES | {word.stem for word in words(VAGUE_WORDS)}
_MINOR_WORD = 0.3
"""What those words count, and numbers: a number in a query is mostly an argument's value."""
_PHRASE_CANDIDATES = 48
_FIRST_PAGE = 10


class LexicalRanker:
    """Deterministic: the same tools give the same order, whatever came and went before."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._postings = Postings()
        self._vocabulary = Vocabulary()
        self._documents: list[Document] = []
        self._slots: dict[str, int] = {}
        self._free: list[int] = []
        self._worth = lru_cache(maxsize=4096)(self._weigh_word)

    def update(self, added: Sequence[Tool], removed: Sequence[str]) -> None:
        with self._lock:
            self._worth.cache_clear()
            self._forget({*removed, *(tool.name for tool in added)} & self._slots.keys())
            for tool in added:
                document, weights = analyse(tool)
                slot = self._free.pop() if self._free else len(self._documents)
                self._documents[slot : slot + 1] = [document]
                self._slots[tool.name] = slot
                self._postings.add(slot, weights)
                self._vocabulary.add(document.words)

    def rank(self, query: str, allowed: Callable[[str], bool]) -> Iterator[str]:
        return map(itemgetter(0), self.scored(query, allowed))

    def scored(self, query: str, allowed: Callable[[str], bool]) -> Iterator[tuple[str, float]]:
        """As `rank`, with each name's BM25 score."""
        text = words(query)
        stems = {w.stem for w in text if not w.alternative and w.stem not in PARTICLES}
        with self._lock:
            factors = self._factors(text)
            if not stems or factors.keys() <= PARTICLES:
                return
            documents = self._documents
            scores = self._postings.weigh(factors, len(documents))
            complete = self._postings.with_all(stems)

        # Tools that hold the whole query come first, and are never weak.
        close = _closest(documents, scores, complete, phrase(text)) if len(complete) else []
        floor = 0.0
        for _, negated, name, slot in close:
            scores[slot] = 0
            if allowed(name):
                floor = floor or -negated * _RELATIVE_FLOOR
                yield name, -negated
        for name, score in _best_first(documents, scores):
            if score < floor:
                return
            if allowed(name):
                floor = floor or score * _RELATIVE_FLOOR
                yield name, score

    def _factors(self, text: list[Word]) -> dict[str, float]:
        """What each stem that the query may mean is worth."""
        factors: dict[str, float] = {}
        for word in (*text, *joined(text, self._postings.frequency)):
            for stem, factor in self._worth(word):
                if factor > factors.get(stem, 0):
                    factors[stem] = factor
        return factors

    def _weigh_word(self, typed: Word) -> list[tuple[str, float]]:
        frequency, size = self._postings.frequency, len(self._slots) + 1
        worth = []
        for word in (typed, *parted(typed, frequency)):
            importance = _MINOR_WORD if word.stem in _MINOR or word.stem.isdigit() else 1.0
            own = frequency(word.stem)
            for stem, likelihood in ((word.stem, 1.0), *self._vocabulary.meanings(word)):
                if found := frequency(stem):
                    # A rare relative must not outweigh the common word that was typed.
                    rarity = math.log(size / (max(found, own) + 0.5))
                    worth.append((stem, importance * likelihood * rarity))
        return worth

    def _forget(self, names: set[str]) -> None:
        if not names:
            return
        slots = [self._slots.pop(name) for name in names]
        used = [word for slot in slots for word in self._documents[slot].words]
        self._postings.remove(slots, {word.stem for word in used})
        self._vocabulary.remove(used)
        self._free += slots
        # Searches under way still read the old list, in which no slot changes hands.
        self._documents = self._documents.copy()


def _closest(
    documents: list[Document], scores: Scores, slots: NDArray[np.intp], whole: str
) -> list[tuple[int, float, str, int]]:
    """Of `slots`, those that hold the phrase, in order: closeness and score negated, name, slot."""
    if len(slots) > _PHRASE_CANDIDATES:
        slots = slots[_highest(scores[slots], _PHRASE_CANDIDATES)]
    stems = set(whole.split())
    return sorted(
        (-closeness, -score, documents[slot].name, slot)
        for slot, score in zip(slots.tolist(), scores[slots].tolist(), strict=True)
        if (closeness := documents[slot].closeness(whole, stems))
    )


def _highest(scores: Scores, count: int) -> NDArray[np.intp]:
    """The indexes of the `count` highest positive scores, and of all that tie with them."""
    positive = (scores > 0).nonzero()[0]  # among many zeros, partition is 40 times slower
    if len(positive) <= count:
        return positive
    ordered = scores[positive]
    ordered.partition(-count)
    return positive[scores[positive] >= float(ordered[-count])]


def _best_first(documents: list[Document], scores: Scores) -> Iterator[tuple[str, float]]:
    """Uses up `scores`, sorting one page at a time: most searches read only the first."""
    count = _FIRST_PAGE
    while len(page := _highest(scores, count)):
        names = [documents[slot].name for slot in page.tolist()]
        for negated, name in sorted(zip((-scores[page]).tolist(), names, strict=True)):
            yield name, -negated
        scores[page] = 0
        count *= 4
