"""Combines lexical scores with embeddings, so that a query can find a tool in different words.

The candidates are the best lexical matches and the tools whose vectors are nearest to the query.
Both scores are scaled to between 0 and 1, and a tool's score is their weighted sum. Tools far below
the best score are dropped. Embedding is slow, so new tools wait until the next search.
"""

import threading
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from palette.runtime import Tool
from palette.search.embedder import Embedder, Vector
from palette.search.engine import Allowed
from palette.search.fields import summary
from palette.search.lexical import LexicalEngine
from palette.search.lexical_index import LexicalIndex
from palette.search.text import PARTICLES, words

_SEMANTIC_WEIGHT = 0.75
"""The embedding's share of a score. The rest is lexical."""
_RELATIVE_FLOOR = 0.5
_CANDIDATES = 100
_HINTS_WEIGHT = 0.6
"""The share of a tool's hints in its vector."""
_MAX_HINTS = 16


class HybridIndex:
    """The lexical index and the vectors of one scope's tools."""

    def __init__(self, embedder: Embedder) -> None:
        self.lexical = LexicalIndex()
        self._embedder = embedder
        self._lock = threading.Lock()
        self._embedding_lock = threading.Lock()
        self._waiting: dict[str, tuple[str, ...]] = {}
        """The texts still to be embedded for each tool: its summary, and then its hints."""
        self._vectors: dict[str, Vector] = {}
        self._table: tuple[list[str], Vector] | None = None

    def update(self, added: Sequence[Tool], removed: Sequence[str]) -> None:
        self.lexical.update(added, removed)
        with self._lock:
            for name in (*removed, *(tool.name for tool in added)):
                self._waiting.pop(name, None)
                self._vectors.pop(name, None)
            self._waiting.update({t.name: (summary(t), *t.hints[:_MAX_HINTS]) for t in added})
            self._table = None

    def close(self) -> None:
        """Do nothing, as the index holds only memory."""

    def table(self) -> tuple[list[str], Vector]:
        """Return the names of the embedded tools, and a matrix with a row for each."""
        self._embed_waiting()
        with self._lock:
            if self._table is None:
                names = sorted(self._vectors)
                self._table = names, np.array([self._vectors[name] for name in names])
            return self._table

    def _embed_waiting(self) -> None:
        # While one search embeds new tools, other searches use the existing vectors. They wait
        # only if there are no vectors yet.
        if not self._waiting or not self._embedding_lock.acquire(blocking=not self._vectors):
            return
        try:
            with self._lock:
                waiting = self._waiting.copy()
            vectors = self._embedder.documents([*dict.fromkeys(chain(*waiting.values()))])
            with self._lock:
                for name, texts in waiting.items():
                    if self._waiting.get(name) == texts:
                        self._vectors[name] = _blend([vectors[t] for t in self._waiting.pop(name)])
                self._table = None
        finally:
            self._embedding_lock.release()


def _blend(vectors: list[Vector]) -> Vector:
    """Return a tool's unit vector, given the vectors of its summary and of its hints."""
    summary_vector, *hints = vectors
    if not hints:
        return summary_vector
    blend = (1 - _HINTS_WEIGHT) * summary_vector + _HINTS_WEIGHT * np.mean(hints, axis=0)
    return np.asarray(blend / max(np.linalg.norm(blend), 1e-12), dtype=np.float32)


class HybridEngine:
    def __init__(self, embedder: Embedder, min_similarity: float) -> None:
        self._embedder = embedder
        self._min_similarity = min_similarity
        self._lexical = LexicalEngine()

    def new_index(self) -> HybridIndex:
        return HybridIndex(self._embedder)

    def rank(
        self, indexes: Sequence[HybridIndex], query: str, allowed: Allowed
    ) -> Iterator[tuple[str, float]]:
        if all(word.stem in PARTICLES for word in words(query)):
            return
        by_words = self._lexical.rank([index.lexical for index in indexes], query, allowed)
        lexical = dict(islice(by_words, _CANDIDATES))
        best = max(lexical.values(), default=1)
        similarities = self._similarities(indexes, query, allowed, also=lexical)
        scores = {}
        for name in lexical.keys() | similarities.keys():
            word_score = lexical.get(name, 0) / best
            # A tool that is still being embedded is scored by its words alone.
            similarity = similarities.get(name, word_score)
            scores[name] = _SEMANTIC_WEIGHT * similarity + (1 - _SEMANTIC_WEIGHT) * word_score
        floor = _RELATIVE_FLOOR * max(scores.values(), default=0)
        # Hints can move any tool's vector close to a query. So that they cannot displace an obvious
        # match, a tool whose name contains every word of the query comes first.
        stems = {word.stem for word in words(query) if not word.alternative}
        named = {name for name in lexical if stems <= {word.stem for word in words(name)}}
        strong = [name for name, score in scores.items() if score >= floor or name in named]
        strong.sort(key=lambda name: (name not in named, -scores[name], name))
        yield from ((name, scores[name]) for name in strong)

    def unmentioned(
        self, indexes: Sequence[HybridIndex], query: str, allowed: Allowed, best: str | None
    ) -> list[str]:
        return self._lexical.unmentioned([index.lexical for index in indexes], query, allowed, best)

    def _similarities(
        self,
        indexes: Sequence[HybridIndex],
        query: str,
        allowed: Allowed,
        also: Collection[str],
    ) -> dict[str, float]:
        """Return similarities from 0 to 1, for the nearest allowed tools and those in `also`."""
        tables = [index.table() for index in indexes]
        tables = [(names, matrix) for names, matrix in tables if names]
        if not tables:
            return {}
        vector = self._embedder.query(query)
        cosines: dict[str, float] = {}
        for names, matrix in reversed(tables):  # so that a nearer scope overwrites a farther one
            cosines.update(zip(names, (matrix @ vector).tolist(), strict=True))
        order = sorted(cosines, key=cosines.__getitem__, reverse=True)
        among = set(chain(*(each.names for each in allowed.among))) if allowed.among else cosines
        nearest = [*islice((n for n in order if n in among and allowed.check(n)), _CANDIDATES)]
        if not also and not (nearest and cosines[nearest[0]] >= self._min_similarity):
            return {}
        low, high = cosines[order[-1]], cosines[order[0]]
        wanted = [name for name in (*nearest, *also) if name in cosines]
        return {name: (cosines[name] - low) / (high - low or 1) for name in wanted}
