"""The default ranker: field-weighted BM25 that tolerates typos, prefixes and synonymous verbs.

A search has three steps:

1. Each query word is expanded to the stems that it may stand for. A stem's weight is its
   likelihood times its inverse document frequency.
2. A tool's score is the sum, over those stems, of that weight times the stem's weight in the tool.
3. Tools that contain the whole query come first. The others follow by score, until the scores
   fall far below the best one.

Ties are broken by name. Scores are negated while sorting, so that ascending order is best first.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from palette.search.engine import Allowed
from palette.search.lexical_index import Document, LexicalIndex, Scores, phrase
from palette.search.text import PARTICLES, VAGUE_WORDS, Word, joined, parted, tokens, words
from palette.search.vocabulary import meanings

_RELATIVE_FLOOR = 0.2
"""A match is dropped if it scores less than this fraction of the best match."""
_MINOR = PARTICLES | {word.stem for word in words(VAGUE_WORDS)}
_MINOR_WEIGHT = 0.3
"""The weight of `_MINOR` words and of numbers, which in a query are mostly argument values."""
_PHRASE_CANDIDATES = 48
_FIRST_PAGE = 32
_MAX_UNMENTIONED = 8
_CACHED_WORDS = 4096
_CACHED_INDEX_SETS = 8

StemWeights = list[tuple[str, float]]


class LexicalEngine:
    """Deterministic: the order depends only on the current tools, not on earlier updates."""

    def new_index(self) -> LexicalIndex:
        return LexicalIndex()

    def unmentioned(
        self, indexes: Sequence[LexicalIndex], query: str, allowed: Allowed, best: str | None
    ) -> list[str]:
        is_mentioned = (
            partial(_mentions, indexes, allowed) if allowed.among else _frequency(indexes)
        )
        stems = {token: _significant_stems(token) for token in tokens(query)}
        unknown = [t for t in stems if stems[t] and not any(map(is_mentioned, stems[t]))]
        if unknown and best:
            # The best match is good if the query words that it has outnumber the unknown words.
            best_stems = _stems_of(indexes, best)
            matched = sum(not best_stems.isdisjoint(each) for each in stems.values())
            if matched > len(unknown):
                return []
        return unknown[:_MAX_UNMENTIONED]

    def rank(
        self, indexes: Sequence[LexicalIndex], query: str, allowed: Allowed
    ) -> Iterator[tuple[str, float]]:
        text = words(query)
        stems = {w.stem for w in text if not w.alternative and w.stem not in PARTICLES}
        scored = self._score(indexes, text, stems, allowed) if stems else []

        # Tools that contain the whole query come first, and the floor does not apply to them.
        close = sorted([hit for each in scored for hit in _take_closest(*each, text)])
        floor, check = 0.0, allowed.check
        for _, negated, name in close:
            if check(name):
                floor = floor or -negated * _RELATIVE_FLOOR
                yield name, -negated
        pages = [_best_first(documents, scores) for documents, scores, _ in scored]
        for negated, name in pages[0] if len(pages) == 1 else heapq.merge(*pages):
            if -negated < floor:
                return
            if check(name):
                floor = floor or -negated * _RELATIVE_FLOOR
                yield name, -negated

    def _score(
        self, indexes: Sequence[LexicalIndex], text: list[Word], stems: set[str], allowed: Allowed
    ) -> list[tuple[list[Document], Scores, NDArray[np.intp]]]:
        """Return, for each index: its documents, their scores, and the slots with all `stems`."""
        locks = sorted(map(attrgetter("lock"), indexes), key=id)  # a fixed order avoids deadlock
        for lock in locks:
            lock.acquire()
        try:
            factors = self._factors(indexes, text)
            if factors.keys() <= PARTICLES:
                return []
            scored = []
            for position, index in enumerate(indexes):
                scores = index.postings.weigh(factors, len(index.documents))
                for nearer in indexes[:position]:  # a nearer tool with the same name shadows it
                    scores[[index.slots[n] for n in nearer.slots.keys() & index.slots.keys()]] = 0
                if allowed.among:
                    scores *= index.mask(allowed.among)
                scored.append((index.documents, scores, index.postings.with_all(stems)))
            return scored
        finally:
            for lock in locks:
                lock.release()

    def _factors(self, indexes: Sequence[LexicalIndex], text: list[Word]) -> dict[str, float]:
        """Return the weight of each stem that the query may mean."""
        frequency = _frequency(indexes)
        word_weights = indexes[0].word_weights
        cache = word_weights.setdefault(tuple([index.version for index in indexes]), {})
        if len(word_weights) > _CACHED_INDEX_SETS or len(cache) > _CACHED_WORDS:
            word_weights.clear()
        factors: dict[str, float] = {}
        for word in (*text, *joined(text, frequency)):
            weights = cache.get(word)
            if weights is None:
                weights = cache[word] = _weigh_word(indexes, word, frequency)
            for stem, factor in weights:
                if factor > factors.get(stem, 0):
                    factors[stem] = factor
        return factors


def _frequency(indexes: Sequence[LexicalIndex]) -> Callable[[str], int]:
    """Return a function that counts the tools that have a stem."""
    if len(indexes) == 1:
        return indexes[0].postings.frequency
    return lambda stem: sum([index.postings.frequency(stem) for index in indexes])


def _stems_of(indexes: Sequence[LexicalIndex], name: str) -> set[str]:
    """Return the stems of a tool, from the first index that has any."""
    for index in indexes:
        if stems := index.stems_of(name):
            return stems
    return set()


def _mentions(indexes: Sequence[LexicalIndex], allowed: Allowed, stem: str) -> bool:
    """Return whether any allowed tool has the stem."""
    return any(
        any(map(allowed.check, each.mentioning(stem, allowed.among or ()))) for each in indexes
    )


@lru_cache(maxsize=_CACHED_WORDS)
def _significant_stems(token: str) -> list[str]:
    return [w.stem for w in words(token) if w.stem not in _MINOR and not w.stem.isdigit()]


def _weigh_word(
    indexes: Sequence[LexicalIndex], typed: Word, frequency: Callable[[str], int]
) -> StemWeights:
    """Return the stems that one query word may stand for, each with its weight."""
    size = sum([len(index.slots) for index in indexes]) + 1
    vocabularies = [index.vocabulary for index in indexes]
    weights = []
    for word in (typed, *parted(typed, frequency)):
        importance = _MINOR_WEIGHT if word.stem in _MINOR or word.stem.isdigit() else 1.0
        typed_frequency = frequency(word.stem)
        for stem, likelihood in ((word.stem, 1.0), *meanings(word, vocabularies)):
            if found := frequency(stem):
                # A rare related stem must not outweigh the common word that was typed.
                rarity = math.log(size / (max(found, typed_frequency) + 0.5))
                weights.append((stem, importance * likelihood * rarity))
    return weights


def _take_closest(
    documents: list[Document], scores: Scores, slots: NDArray[np.intp], query: list[Word]
) -> list[tuple[int, float, str]]:
    """Zero the scores of the tools that contain the whole query, and return their sort keys."""
    if not len(slots):
        return []
    whole, taken = phrase(query), []
    stems = set(whole.split())
    for slot in slots[_highest(scores[slots], _PHRASE_CANDIDATES)].tolist():
        if closeness := documents[slot].closeness(whole, stems):
            taken.append((-closeness, -float(scores[slot]), documents[slot].name))
            scores[slot] = 0
    return taken


def _highest(scores: Scores, count: int) -> NDArray[np.intp]:
    """Return the positions of the `count` highest positive scores, including ties."""
    positive = (scores > 0).nonzero()[0]  # among many zeros, partition is 40 times slower
    if len(positive) <= count:
        return positive
    found = scores[positive]
    ordered = found.copy()
    ordered.partition(-count)
    return positive[found >= float(ordered[-count])]


def _best_first(documents: list[Document], scores: Scores) -> Iterator[tuple[float, str]]:
    """Yield negated scores and names, sorting a page at a time, as most searches read only one."""
    count = _FIRST_PAGE
    while len(page := _highest(scores, count)):
        names = [documents[slot].name for slot in page.tolist()]
        yield from sorted(zip((-scores[page]).tolist(), names, strict=True))
        scores[page] = 0
        count *= 4
