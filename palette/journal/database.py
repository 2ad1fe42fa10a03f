"""Opens a journal's database: checks what it is, and makes or migrates its tables."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from os import PathLike

import sqlalchemy as sql
from sqlalchemy import Connection
from sqlalchemy.exc import DatabaseError

from palette.journal.backends import backend_for
from palette.journal.migration import migrate_from_version_1
from palette.journal.tables import VERSION, about, metadata

Where = str | PathLike[str] | sql.URL

LONG_SECONDS = 300
"""The deadline of a transaction that may go through every row."""
_USUAL_SECONDS = 10


class Database:
    """Its methods raise SQLAlchemy's errors and OSError while the database cannot be used.

    Attributes:
        name: For messages. It holds no password.
    """

    def __init__(self, where: Where) -> None:
        self._backend = backend_for(where)
        self.name, self._path = self._backend.name, self._backend.path

    def prepare(self) -> None:
        """Bring the tables to this version. Raises ValueError for what is no journal."""
        if self._path and not self._path.exists():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
        with self._recognising(), self.transaction(writes=False) as connection:
            if self._version(connection) == VERSION:
                return
        if self._path:
            self._path.chmod(0o600)
        with self.transaction(writes=True, seconds=LONG_SECONDS) as connection:
            version = self._version(connection)  # another worker may have come first
            if version is None:
                metadata.create_all(connection)
                connection.execute(about.insert().values(version=VERSION, revision=0))
            elif version == 1:
                migrate_from_version_1(connection)

    def transaction(
        self, writes: bool, seconds: float = _USUAL_SECONDS
    ) -> AbstractContextManager[Connection]:
        """Begin a transaction. Those that write take turns, across all workers."""
        return self._backend.transaction(seconds, writes)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Open an existing journal of any version, or raise ValueError. Nothing is changed."""
        if self._path and not self._path.exists():
            raise ValueError(f"{self.name}: there is no such journal. Check the path.")
        try:
            with self._recognising(), self.transaction(False, LONG_SECONDS) as connection:
                if self._version(connection) is None:
                    raise ValueError(f"{self.name}: no search has been recorded there.")
                yield connection
        except DatabaseError as error:
            raise ValueError(f"{self.name}: {cause_of(error)}") from None
        finally:
            self.close()

    def close(self) -> None:
        self._backend.close()

    @contextmanager
    def _recognising(self) -> Iterator[None]:
        try:
            yield
        except DatabaseError as error:
            if getattr(error.orig, "sqlite_errorname", None) != "SQLITE_NOTADB":
                raise
            raise self._no_journal() from None

    def _version(self, connection: Connection) -> int | None:
        """Return the journal's version, or None if its tables are yet to be made."""
        tables = sql.inspect(connection).get_table_names()
        if about.name not in tables:
            if tables and self._path:
                raise self._no_journal()
            return None
        version: int | None = connection.scalar(sql.select(about.c.version))
        if version is None:
            raise self._no_journal()
        if version > VERSION:
            raise ValueError(
                f"{self.name} is a journal of version {version}, and this release of palette "
                f"reads version {VERSION}. Upgrade palette to the release that wrote it."
            )
        return version

    def _no_journal(self) -> ValueError:
        return ValueError(
            f"{self.name} is no journal, or a damaged one, so it was left as it is. Name another "
            "place, or move this one away to start anew."
        )


def cause_of(error: BaseException) -> str:
    """Return the driver's own first line, without the statement and its values."""
    return str(getattr(error, "orig", error)).partition("\n")[0]
