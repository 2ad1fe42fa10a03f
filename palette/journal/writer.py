"""The thread that talks to the database, so that no search or call waits for it."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sqlalchemy import Table
from sqlalchemy.exc import SQLAlchemyError

from palette.journal.database import Database, Position, cause_of
from palette.journal.learning import Lesson
from palette.journal.tables import calls, catalogs
from palette.manager import declared_size

logger = logging.getLogger("palette")

MAX_WAITING = 100_000
"""While the database is away, older rows than these are lost."""
_INTERVAL_SECONDS = 1
_CLOSING_SECONDS = 10
_EXPIRY_SECONDS = 3600

Row = Mapping[str, Any]
Unwritten = Callable[[], Iterable[Lesson]]
OnLessons = Callable[[list[Lesson], bool, Unwritten], None]


class Writer:
    """Writes rows each second, and brings in what other workers have learnt.

    Args:
        database: The database.
        keep_days: How long a row is kept.
        on_lessons: Called with lessons, whether they replace all earlier ones, and a function that
            gives those that are not yet written.

    Raises:
        ValueError: The database is no journal.
    """

    def __init__(self, database: Database, keep_days: float, on_lessons: OnLessons | None) -> None:
        self._database, self._keep_days, self._on_lessons = database, keep_days, on_lessons
        self._waiting: deque[tuple[Table, Row]] = deque(maxlen=MAX_WAITING)
        self._unwritten: list[tuple[Table, Row]] = []
        self._seen: Position | None = None
        self._next_expiry = 0.0
        self._is_prepared = self._has_warned = False
        self._lock, self._closing = threading.RLock(), threading.Event()
        self._try(tolerated=(SQLAlchemyError, OSError))
        self._thread = threading.Thread(target=self._run, name="palette journal", daemon=True)
        self._thread.start()

    def add(self, table: Table, row: Row) -> None:
        self._waiting.append((table, row))

    def _waiting_lessons(self) -> Iterable[Lesson]:
        rows = [row for table, row in self._waiting.copy() if table is calls and row["query"]]
        return [Lesson(*map(row.__getitem__, Lesson._fields)) for row in rows]

    def forget(self, tenant: str) -> None:
        with self._lock:
            try:
                self._exchange()
                self._database.delete_tenant(tenant)
                self._exchange()
            except SQLAlchemyError as error:
                text = f"{self._database.name}: {cause_of(error)}. Call forget() again."
                raise OSError(text) from None

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_CLOSING_SECONDS)

    def _run(self) -> None:
        while not self._closing.wait(_INTERVAL_SECONDS):
            self._try(tolerated=(Exception,))
        self._try(tolerated=(Exception,))
        self._database.close()

    def _try(self, tolerated: tuple[type[Exception], ...]) -> None:
        try:
            self._exchange()
        except tolerated as error:
            self._is_prepared = False
            if not self._has_warned:
                text = "The journal %s cannot be used, and searches go on without it: %s"
                logger.warning(text, self._database.name, cause_of(error))
            self._has_warned = True

    def _exchange(self) -> None:
        with self._lock:
            if not self._is_prepared:
                self._database.prepare()
                self._is_prepared = True
            if time.time() > self._next_expiry:
                self._database.delete_before(time.time() - self._keep_days * 86_400)
                self._next_expiry = time.time() + _EXPIRY_SECONDS
            new = [self._waiting.popleft() for _ in range(len(self._waiting))]
            self._unwritten = [*self._unwritten, *new][-MAX_WAITING:]
            rows: dict[Table, list[Row]] = {}
            for table, row in self._unwritten:
                rows.setdefault(table, []).append(row)
            if catalogs in rows:
                rows[catalogs] = [
                    *map(_measured, {r["tenant"]: r for r in rows[catalogs]}.values())
                ]
            self._seen, lessons, is_afresh = self._database.exchange(rows, self._seen)
            self._unwritten = []
            self._has_warned &= not rows  # a full database can still be read
            if self._on_lessons:
                self._on_lessons(lessons, is_afresh, self._waiting_lessons)


def _measured(catalog: Row) -> Row:
    """Measuring thousands of tools takes a while, so it is left to this thread."""
    sizes = {tool.name: declared_size(tool) for tool in catalog["tools"] if not tool.exempt}
    return {"tenant": catalog["tenant"], "at": catalog["at"], "sizes": sizes}
