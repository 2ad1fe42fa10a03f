"""Turns texts into unit vectors, through a model and a cache."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from palette.search.vector_cache import Vector, VectorCache

Embed = Callable[[Sequence[str]], ArrayLike]

_BATCH = 32


class Embedder:
    def __init__(
        self,
        model: Embed,
        cache: VectorCache | None,
        on_progress: Callable[[int, int], object] | None,
        query_prefix: str,
        document_prefix: str,
    ) -> None:
        self._model = model
        self._cache = cache
        self._query_prefix, self._document_prefix = query_prefix, document_prefix
        self._on_progress = on_progress or (lambda done, total: None)

    def query(self, text: str) -> Vector:
        return np.asarray(self._embed([self._query_prefix + text])[0])

    def documents(self, texts: list[str]) -> dict[str, Vector]:
        vectors = self._cached([self._document_prefix + text for text in texts])
        return {text: vectors[self._document_prefix + text] for text in texts}

    def _cached(self, texts: list[str]) -> dict[str, Vector]:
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
