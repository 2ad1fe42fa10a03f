"""Opens a journal's database: checks that it is a journal, and creates or migrates its tables."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import sqlalchemy as sql
from sqlalchemy import Connection
from sqlalchemy.exc import DatabaseError

from palette.database import Sqlite, Where, backend_for, cause_of
from palette.journal.migration import migrate
from palette.journal.tables import VERSION, about, metadata

LONG_SECONDS = 300
"""The timeout of a transaction that may scan every row."""
_USUAL_SECONDS = 10


class Database:
    """A journal's database. While it is unavailable, methods raise SQLAlchemyError or OSError.

    Attributes:
        name: Identifies the database in messages. It contains no password.
    """

    def __init__(self, where: Where) -> None:
        self._backend = backend_for(where)
        self.name, self._path = self._backend.name, self._backend.path

    def prepare(self) -> None:
        """Create or migrate the tables. Raises ValueError if the database is not a journal."""
        if isinstance(self._backend, Sqlite):
            self._backend.create()
        with self._rejecting_other_files(), self.transaction(writes=False) as connection:
            if self._version(connection) == VERSION:
                return
        if self._path:
            self._path.chmod(0o600)
        with self.transaction(writes=True, seconds=LONG_SECONDS) as connection:
            version = self._version(connection)  # another worker may have prepared it meanwhile
            if version is None:
                metadata.create_all(connection)
                connection.execute(about.insert().values(version=VERSION, revision=0))
            else:
                migrate(connection, version)

    def transaction(
        self, writes: bool, seconds: float = _USUAL_SECONDS
    ) -> AbstractContextManager[Connection]:
        """Begin a transaction. Write transactions are serialised across all workers."""
        return self._backend.transaction(seconds, writes)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Open an existing journal of any version without changing it, or raise ValueError."""
        if self._path and not self._path.exists():
            raise ValueError(f"{self.name}: there is no such journal. Check the path.")
        try:
            with self._rejecting_other_files(), self.transaction(False, LONG_SECONDS) as connection:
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
    def _rejecting_other_files(self) -> Iterator[None]:
        """Turn SQLite's "file is not a database" error into a ValueError that says what to do."""
        try:
            yield
        except DatabaseError as error:
            if getattr(error.orig, "sqlite_errorname", None) != "SQLITE_NOTADB":
                raise
            raise self._not_a_journal() from None

    def _version(self, connection: Connection) -> int | None:
        """Return the journal's schema version, or None if its tables do not exist yet."""
        tables = sql.inspect(connection).get_table_names()
        if about.name not in tables:
            # A PostgreSQL database may be shared with the application, but a file may not.
            if self._path and not all(name.startswith("palette_") for name in tables):
                raise self._not_a_journal()
            return None
        version: int | None = connection.scalar(sql.select(about.c.version))
        if version is None:
            raise self._not_a_journal()
        if version > VERSION:
            raise ValueError(
                f"{self.name} is a journal of version {version}, and this release of palette "
                f"reads version {VERSION}. Upgrade palette to the release that wrote it."
            )
        return version

    def _not_a_journal(self) -> ValueError:
        return ValueError(
            f"{self.name} is not a journal, or is damaged, so it was left unchanged. Give another "
            "path or URL, or move this one away to start a new journal."
        )
