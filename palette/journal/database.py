"""The journal's database: SQLite for a path, and PostgreSQL for a URL."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection, Table
from sqlalchemy.exc import ArgumentError, DatabaseError, OperationalError

from palette.extras import needs
from palette.journal.learning import MAX_QUERIES, Lesson
from palette.journal.tables import VERSION, about, calls, catalogs, metadata, searches

_WAIT_SECONDS = 2
_SETUP_LOCK = 0x70616C65
_POSTGRES_OPTIONS = "-c lock_timeout=10s -c idle_in_transaction_session_timeout=30s"

Rows = Mapping[Table, Sequence[Mapping[str, Any]]]


class Database:
    """Its methods raise SQLAlchemy's errors and OSError while the database cannot be used.

    Attributes:
        name: For messages. It holds no password.
    """

    def __init__(self, where: str | os.PathLike[str]) -> None:
        self._path: Path | None = None
        text = os.fspath(where)
        if "://" in text:
            url = _url(text)
            if url.get_backend_name() == "postgresql":
                self.name, self._engine = f"{url.host}/{url.database}", _postgres(url)
                return
            text = url.database or ""
        self._path = Path(text).expanduser().absolute()
        self.name, self._engine = str(self._path), _sqlite(self._path)

    def prepare(self) -> None:
        """Make the tables if there are none. Raises ValueError for what is no journal."""
        if self._path and not self._path.exists():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
        with self._engine.connect() as connection:
            if self._has_tables(connection):
                return
        if self._path:
            self._path.chmod(0o600)
        with self._engine.begin() as connection:  # several workers may start at once
            lock = f"SELECT pg_advisory_xact_lock({_SETUP_LOCK})"
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self._path else lock)
            if not self._has_tables(connection):
                metadata.create_all(connection)
                connection.execute(about.insert().values(version=VERSION, deletions=0))

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Open an existing journal, or raise ValueError. Nothing is made or changed."""
        if self._path and not self._path.exists():
            raise ValueError(f"{self.name}: there is no such journal. Check the path.")
        try:
            with self._engine.connect() as connection:
                if not self._has_tables(connection):
                    raise ValueError(f"{self.name}: no search has been recorded there.")
                yield connection
        except DatabaseError as error:
            raise ValueError(f"{self.name}: {cause_of(error)}") from None

    def exchange(
        self, rows: Rows, seen: "Position | None"
    ) -> tuple["Position", list[Lesson], bool]:
        """Write rows, and read what other workers have learnt since `seen`.

        Returns:
            The new position, the lessons, and whether they replace all earlier ones.
        """
        with self._engine.begin() as connection:
            if rows:
                # Writers take turns, so ids become visible in their order and no reader skips one.
                connection.execute(about.update().values(version=about.c.version))
            deletions = connection.scalars(sql.select(about.c.deletions)).one()
            is_afresh = seen is None or seen[0] != deletions
            last, lessons = _last_id(connection), []
            if seen and not is_afresh and last > seen[1]:
                new = (
                    _lessons().where(calls.c.id > seen[1], calls.c.id <= last).order_by(calls.c.id)
                )
                lessons = [Lesson._make(row) for row in connection.execute(new)]
            for row in rows.get(catalogs, ()):
                connection.execute(catalogs.delete().where(catalogs.c.tenant == row["tenant"]))
            for table, some in rows.items():
                connection.execute(table.insert(), some)
            last = _last_id(connection) if rows else last
        if is_afresh:
            with self._engine.connect() as connection:
                lessons = [Lesson._make(row) for row in connection.execute(_latest_lessons(last))][
                    ::-1
                ]
        return (deletions, last), lessons, is_afresh

    def delete_before(self, time: float) -> None:
        self._delete(lambda table: table.c.at < time)

    def delete_tenant(self, tenant: str) -> None:
        """Delete the rows of a tenant, and those of the scopes below it."""
        keys = sql.union(*(sql.select(table.c.tenant) for table in (searches, calls)))
        with self._engine.connect() as connection:
            its = [key for key in connection.scalars(keys) if tenant in json.loads(key)]
        self._delete(lambda table: table.c.tenant.in_(its))

    def close(self) -> None:
        self._engine.dispose()

    def _delete(self, condition: Any) -> None:
        with self._engine.begin() as connection:
            connection.execute(about.update().values(version=about.c.version))
            tables = searches, calls, catalogs
            if sum(connection.execute(t.delete().where(condition(t))).rowcount for t in tables):
                connection.execute(about.update().values(deletions=about.c.deletions + 1))

    def _has_tables(self, connection: Connection) -> bool:
        advice = f"{self.name} is no journal, so it was left as it is. Name another file."
        try:
            tables = sql.inspect(connection).get_table_names()
        except OperationalError:
            raise
        except DatabaseError:
            raise ValueError(advice) from None
        if about.name not in tables:
            if tables and self._path:
                raise ValueError(advice)
            return False
        version = connection.scalar(sql.select(about.c.version))
        if version != VERSION:
            raise ValueError(
                f"{self.name} is a journal of version {version}, and this release of palette "
                f"reads version {VERSION}. Upgrade palette to the release that wrote it."
            )
        return True


Position = tuple[int, int]
"""The number of deletions, and the id of the last call."""


def cause_of(error: BaseException) -> str:
    """The driver's own first line, without the statement and its values."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


def _url(text: str) -> sql.URL:
    advice = "A journal is a file's path, or a URL such as postgresql://user:password@host/name."
    try:
        url = sql.make_url(text.replace("postgres://", "postgresql://", 1))
    except (ArgumentError, ValueError):
        raise ValueError(f"This URL cannot be read. {advice}") from None
    if url.get_backend_name() not in ("postgresql", "sqlite"):
        raise ValueError(f"{url.get_backend_name()!r} is not supported. {advice}")
    return url


def _sqlite(path: Path) -> sql.Engine:
    def connect() -> sqlite3.Connection:
        # With `rw`, a file that has been deleted does not come back with loose permissions.
        connection = sqlite3.connect(f"{path.as_uri()}?mode=rw", _WAIT_SECONDS, uri=True)
        connection.execute("PRAGMA secure_delete = ON")
        return connection

    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name the journal's file, such as palette.db.")
    return sql.create_engine("sqlite://", creator=connect, poolclass=sql.NullPool)


def _postgres(url: sql.URL) -> sql.Engine:
    url = url.set(drivername="postgresql+psycopg") if url.drivername == "postgresql" else url
    options = f"{_POSTGRES_OPTIONS} {url.query.get('options', '')}"
    with needs("journal"):
        return sql.create_engine(
            url, pool_size=1, connect_args={"connect_timeout": _WAIT_SECONDS, "options": options}
        )


def _last_id(connection: Connection) -> int:
    return connection.scalar(sql.select(sql.func.max(calls.c.id))) or 0


def _lessons() -> sql.Select[Any]:
    columns = (calls.c[field] for field in Lesson._fields)
    return sql.select(*columns).where(calls.c.query.is_not(None))


def _latest_lessons(up_to: int) -> sql.Select[Any]:
    """Each tenant's latest distinct lessons, newest first, so that a busy one crowds out none."""
    last = sql.func.max(calls.c.id)
    age = sql.func.row_number().over(partition_by=calls.c.tenant, order_by=last.desc())
    distinct = _lessons().where(calls.c.id <= up_to).group_by(*Lesson._fields)
    return distinct.order_by(age).limit(MAX_QUERIES)
