"""Connects to SQLite or PostgreSQL, and hides how their transactions differ.

The journal and the store of spent approvals both use it.
"""

import os
import re
import socket
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection
from sqlalchemy.exc import ArgumentError

from palette.extras import needs

Where = str | os.PathLike[str] | sql.URL

_CONNECT_SECONDS = 2
_FIRST_ANSWER_SECONDS = 5
_WRITERS_LOCK = 0x70616C65
"""The key of the PostgreSQL advisory lock that serialises writers: "pale" in ASCII."""
_ADVICE = "Give a file's path, or a URL such as postgresql://user:password@host/name."
_IS_LIBPQ_STRING = re.compile(
    r"\s*(host(addr)?|port|dbname|user|password|service|sslmode)\s*="
).match
_LIBPQ_NAMES = {"ssl": "sslmode", "timeout": "connect_timeout"}
_ASYNCPG_ONLY = ("async_fallback", "prepared_statement_cache_size", "statement_cache_size")


class Sqlite:
    """An SQLite file that only its owner can read."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name a file, such as palette.db.")
        self.path, self.name = path, str(path)
        self._engine = sql.create_engine("sqlite://", creator=self._connect, poolclass=sql.NullPool)

    def create(self) -> None:
        """Create the file, if there is none."""
        if not self.path.exists():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)

    @contextmanager
    def transaction(self, seconds: float, writes: bool) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    def _connect(self) -> sqlite3.Connection:
        # A UNC path's server must not be read as the URI's authority.
        uri = re.sub("^file://(?!/)", "file:////", self.path.as_uri())
        # `mode=rw` never creates the file, so a deleted file is not recreated with loose
        # permissions.
        connection = sqlite3.connect(
            f"{uri}?mode=rw", timeout=_CONNECT_SECONDS, uri=True, isolation_level=None
        )
        connection.execute("PRAGMA secure_delete = ON")
        return connection


class Postgres:
    """A PostgreSQL server, reached directly or through PgBouncer.

    PgBouncer may give each transaction a different server connection, so no setting or prepared
    statement outlives a transaction.
    """

    path = None

    def __init__(self, url: sql.URL) -> None:
        self.name = f"{url.host}/{url.database}"
        given = {_LIBPQ_NAMES.get(k, k): v for k, v in url.query.items() if k not in _ASYNCPG_ONLY}
        settings = {"connect_timeout": str(_CONNECT_SECONDS), **given, "client_encoding": "utf8"}
        with needs("database"):
            self._engine = sql.create_engine(
                url.set(drivername="postgresql+psycopg", query=settings),
                pool_size=1,
                connect_args={"prepare_threshold": None},
            )
        self._driver: Any = None
        self._deadline: threading.Timer | None = None
        sql.event.listen(self._engine, "connect", self._on_connect, insert=True)

    @contextmanager
    def transaction(self, seconds: float, writes: bool) -> Iterator[Connection]:
        """Run a transaction that fails soon on a dead connection, and after `seconds` at most."""
        try:
            self._set_deadline(_FIRST_ANSWER_SECONDS)
            with self._engine.begin() as connection:
                # If this worker stops responding, the server must release the writers' lock.
                timeout = f"idle_in_transaction_session_timeout = '{seconds:.0f}s'"
                connection.exec_driver_sql(f"SET LOCAL {timeout}")
                self._set_deadline(seconds)
                if writes:
                    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})")
                yield connection
        finally:
            self._set_deadline(None)

    def close(self) -> None:
        self._engine.dispose()

    def _on_connect(self, driver: Any, record: object) -> None:
        self._driver = driver
        self._set_deadline(_FIRST_ANSWER_SECONDS)

    def _set_deadline(self, seconds: float | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        if seconds is not None:
            self._deadline = threading.Timer(seconds, self._hang_up)
            self._deadline.daemon = True
            self._deadline.start()

    def _hang_up(self) -> None:
        """Shut the socket down to unblock the driver, which has no read timeout."""
        # This fails if the connection has already closed, but then nothing is blocked on it.
        with suppress(Exception), socket.socket(fileno=socket.dup(self._driver.fileno())) as copy:
            copy.shutdown(socket.SHUT_RDWR)


def backend_for(where: Where) -> Sqlite | Postgres:
    """Return the backend for a path or URL. No error message contains a password.

    Raises ValueError if nothing can be stored there.
    """
    if not isinstance(where, sql.URL):
        text = os.fspath(where)
        if _IS_LIBPQ_STRING(text):
            raise ValueError(f"A libpq connection string is not supported. {_ADVICE}")
        where = _parse_url(text) if "://" in text else sql.URL.create("sqlite", database=text)
    kind, database = where.get_backend_name(), where.database
    if kind in ("postgresql", "postgres"):
        return Postgres(where)
    if kind != "sqlite":
        raise ValueError(f"{kind!r} is not supported. {_ADVICE}")
    if not database or ":memory:" in database or where.query.get("mode") == "memory":
        raise ValueError(f"The database cannot be kept in memory. {_ADVICE}")
    path = database.removeprefix("file:") if where.query.get("uri") else database
    return Sqlite(Path(path).expanduser().absolute())


def cause_of(error: BaseException) -> str:
    """Return the first line of the driver's error, without the SQL statement and its values."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


def _parse_url(text: str) -> sql.URL:
    try:
        return sql.make_url(text)
    except (ArgumentError, ValueError):
        raise ValueError(f"This URL cannot be read. {_ADVICE}") from None
