"""Turns texts into unit vectors, through a model and a cache on disk."""

import hashlib
import logging
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

logger = logging.getLogger("palette")

Vector = NDArray[np.float32]

_TABLE = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB, checksum INTEGER)"
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class VectorCache:
    """Stores embeddings in SQLite, by model and text.

    Errors are logged and treated as cache misses. A corrupt file is deleted, and later rebuilt.
    """

    def __init__(self, folder: Path, model: str) -> None:
        self._path = folder / f"vectors-{_key(model).hex()[:24]}.sqlite"

    def read(self, texts: Sequence[str]) -> dict[str, Vector]:
        found = {}
        with self._tolerating_errors(), self._connect() as database:
            for text in texts:
                query = "SELECT vector, checksum FROM vectors WHERE key = ?"
                for vector, checksum in database.execute(query, [_key(text)]):
                    if isinstance(vector, bytes) and zlib.crc32(vector) == checksum:
                        found[text] = np.frombuffer(vector, "<f4")
        return found

    def write(self, vectors: Mapping[str, Vector]) -> None:
        blobs = {_key(text): vector.astype("<f4").tobytes() for text, vector in vectors.items()}
        rows = [(key, blob, zlib.crc32(blob)) for key, blob in blobs.items()]
        with self._tolerating_errors(), self._connect() as database, database:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path)) as database:
            database.execute(_TABLE)
            yield database

    @contextmanager
    def _tolerating_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            logger.warning("Continuing without the vector cache %s: %s", self._path, error)
            if getattr(error, "sqlite_errorcode", None) in _CORRUPTION_CODES:
                with suppress(OSError):
                    self._path.unlink()


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


Embed = Callable[[Sequence[str]], ArrayLike]

_BATCH = 32


class Embedder:
    """Embeds queries and documents, each with the model's prefix. Only documents are cached."""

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
