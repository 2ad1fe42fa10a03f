"""The lexical ranker fused with embeddings, which also find a tool by other words."""

import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from palette.runtime import Tool
from palette.search.fields import summary
from palette.search.lexical import LexicalRanker
from palette.search.stop_words import PARTICLES
from palette.search.text import words
from palette.search.vector_cache import Vector, VectorCache, default_folder

__all__ = ["SemanticRanker"]

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

Embed = Callable[[Sequence[str]], ArrayLike]

_MEANING = 0.75
"""The embedding's share of a score. The rest is lexical."""
_RELATIVE_FLOOR = 0.5
_CANDIDATES = 100
_BATCH = 32


def model_named(setting: str) -> str:
    """The model that `semantic` or `semantic:<model>` means in a config."""
    return setting.partition(":")[2] or DEFAULT_MODEL


class SemanticRanker:
    """A ranker for `PaletteConfig(ranker=...)`. A model that cannot be had raises ValueError.

    Args:
        model: A Hugging Face repository, a folder, or a function from texts to vectors.
        cache_dir: Where tools' vectors are kept; by default `palette` in the user's cache.
        cache_key: Names a function's model. Without it, a function's vectors stay in memory.
        min_similarity: A query that shares no word with any tool finds nothing, unless some tool's
            cosine reaches this.
        on_progress: Called with the numbers of tools embedded and to embed.
    """

    def __init__(
        self,
        model: str | PathLike[str] | Embed = DEFAULT_MODEL,
        *,
        cache_dir: str | PathLike[str] | None = None,
        cache_key: str | None = None,
        min_similarity: float = 0.35,
        on_progress: Callable[[int, int], object] | None = None,
    ) -> None:
        if not callable(model):
            from palette.search.onnx_model import OnnxModel

            model = OnnxModel(model)
            cache_key = model.fingerprint
        self._model = model
        folder = Path(cache_dir or default_folder())
        self._cache = VectorCache(folder, cache_key) if cache_key else None
        self._min_similarity = min_similarity
        self._on_progress = on_progress or (lambda done, total: None)
        self._lexical = LexicalRanker()
        self._lock = threading.Lock()
        self._embedding = threading.Lock()
        self._waiting: dict[str, str] = {}
        self._vectors: dict[str, Vector] = {}
        self._table: tuple[list[str], Vector] | None = None

    def update(self, added: Sequence[Tool], removed: Sequence[str]) -> None:
        self._lexical.update(added, removed)
        with self._lock:
            for name in (*removed, *(tool.name for tool in added)):
                self._waiting.pop(name, None)
                self._vectors.pop(name, None)
            self._waiting.update({tool.name: summary(tool) for tool in added})
            self._table = None

    def rank(self, query: str, allowed: Callable[[str], bool]) -> Iterator[str]:
        if all(word.stem in PARTICLES for word in words(query)):
            return
        self._embed_waiting()
        lexical = dict(islice(self._lexical.scored(query, allowed), _CANDIDATES))
        best = max(lexical.values(), default=1)
        meanings = self._meanings(query, allowed, also=lexical)
        scores = {
            # A tool that is still being embedded goes by its words alone.
            name: _MEANING * meanings.get(name, share) + (1 - _MEANING) * share
            for name in lexical.keys() | meanings.keys()
            for share in [lexical.get(name, 0) / best]
        }
        floor = _RELATIVE_FLOOR * max(scores.values(), default=0)
        strong = [name for name, score in scores.items() if score >= floor]
        yield from sorted(strong, key=lambda name: (-scores[name], name))

    def _meanings(
        self, query: str, allowed: Callable[[str], bool], also: dict[str, float]
    ) -> dict[str, float]:
        """Similarities from 0 to 1, for the nearest allowed tools and for those in `also`."""
        with self._lock:
            if self._table is None:
                names = sorted(self._vectors)
                self._table = names, np.array([self._vectors[name] for name in names])
            names, matrix = self._table
        if not names:
            return {}
        cosines = matrix @ self._embed([query])[0]
        order = np.argsort(-cosines, kind="stable").tolist()
        nearest = [*islice((row for row in order if allowed(names[row])), _CANDIDATES)]
        if not also and not (cosines[nearest] >= self._min_similarity).any():
            return {}
        rows = nearest + [row for row, name in enumerate(names) if name in also]
        scaled = (cosines[rows] - cosines.min()) / (np.ptp(cosines) or 1)
        return dict(zip([names[row] for row in rows], scaled.tolist(), strict=True))

    def _embed_waiting(self) -> None:
        # While one search embeds newcomers, the others go ahead, unless there are no vectors yet.
        if not self._waiting or not self._embedding.acquire(blocking=not self._vectors):
            return
        try:
            with self._lock:
                waiting = self._waiting.copy()
            vectors = self._vectors_for([*dict.fromkeys(waiting.values())])
            with self._lock:
                for name, text in waiting.items():
                    if self._waiting.get(name) == text:
                        self._vectors[name] = vectors[self._waiting.pop(name)]
                self._table = None
        finally:
            self._embedding.release()

    def _vectors_for(self, texts: list[str]) -> dict[str, Vector]:
        vectors = self._cache.read(texts) if self._cache else {}
        missing = [text for text in texts if text not in vectors]
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            fresh = dict(zip(batch, self._embed(batch), strict=True))
            if self._cache:
                self._cache.write(fresh)
            vectors |= fresh
            self._on_progress(start + len(batch), len(missing))
        return vectors

    def _embed(self, texts: list[str]) -> Vector:
        vectors = np.asarray(self._model(texts), dtype=np.float32)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise ValueError(
                f"The embedding function must return one finite vector for each of its "
                f"{len(texts)} texts, but returned an array of shape {vectors.shape}."
            )
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.asarray(vectors / np.maximum(lengths, 1e-12), dtype=np.float32)
