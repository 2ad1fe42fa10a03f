"""Keeps embeddings on disk, by model and text. Any trouble with it only costs time."""

import hashlib
import logging
import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

logger = logging.getLogger("palette")

Vector = NDArray[np.float32]

_TABLE = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB, checksum INTEGER)"
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "palette")


class VectorCache:
    def __init__(self, folder: Path, model: str) -> None:
        self._path = folder / f"vectors-{_key(model).hex()[:24]}.sqlite"

    def read(self, texts: Sequence[str]) -> dict[str, Vector]:
        found = {}
        with self._forgiving(), self._connect() as database:
            for text in texts:
                query = "SELECT vector, checksum FROM vectors WHERE key = ?"
                for vector, checksum in database.execute(query, [_key(text)]):
                    if isinstance(vector, bytes) and zlib.crc32(vector) == checksum:
                        found[text] = np.frombuffer(vector, "<f4")
        return found

    def write(self, vectors: Mapping[str, Vector]) -> None:
        blobs = {_key(text): vector.astype("<f4").tobytes() for text, vector in vectors.items()}
        rows = [(key, blob, zlib.crc32(blob)) for key, blob in blobs.items()]
        with self._forgiving(), self._connect() as database, database:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path)) as database:
            database.execute(_TABLE)
            yield database

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            logger.warning("Going on without the vector cache %s: %s", self._path, error)
            if getattr(error, "sqlite_errorcode", None) in _DAMAGE:
                with suppress(OSError):
                    self._path.unlink()


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()
