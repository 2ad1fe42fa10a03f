"""A ready store for `ToolRuntime(spend_approval=...)`, in SQLite or PostgreSQL."""

import asyncio
import time
from contextlib import closing

from palette.extras import needs

with needs("database"):
    import sqlalchemy as sql
    from sqlalchemy.exc import IntegrityError, SQLAlchemyError

    from palette.database import Sqlite, Where, backend_for, cause_of

__all__ = ["SpentApprovals"]

_SECONDS = 10
_VERSION = 1

_spent = sql.Table(
    "palette_spent_approvals",
    sql.MetaData(),
    sql.Column("key", sql.Text, primary_key=True),
    sql.Column("at", sql.Double, nullable=False),
    sql.Column("version", sql.Integer, nullable=False),
)


class SpentApprovals:
    """Remembers which approvals have been answered, for all processes and across restarts.

    It adds one table, with a small row for each answer. Rows never expire, as an old copy of a
    conversation could come back at any time. No connection stays open, so there is nothing to
    close, and neither a fork nor a restart of the database leaves a broken one.

    Args:
        where: A file's path for SQLite, or a PostgreSQL URL. That may be the application's own
            SQLAlchemy URL, whatever its driver.

    Raises:
        ValueError: `where` is not a database that can be used.
        OSError: The file cannot be created.
    """

    def __init__(self, where: Where) -> None:
        backend = backend_for(where)
        self._where = backend.path or where
        if isinstance(backend, Sqlite):
            backend.create()
            try:
                with backend.transaction(_SECONDS, writes=True) as connection:
                    _spent.create(connection, checkfirst=True)
            except SQLAlchemyError as error:
                raise ValueError(f"{backend.name}: {cause_of(error)}. Give another path.") from None

    async def __call__(self, key: str) -> bool:
        """Spend a key, and return whether this was its first use.

        Raises:
            OSError: The database cannot be reached.
        """
        return await asyncio.to_thread(self._spend, key)

    def _spend(self, key: str) -> bool:
        with closing(backend_for(self._where)) as backend:
            try:
                # A server may be away when the application starts, so its table is created here.
                with backend.transaction(_SECONDS, writes=False) as connection:
                    has_table = sql.inspect(connection).has_table(_spent.name)
                # The writers' lock is needed only to keep two workers from creating the table.
                with backend.transaction(_SECONDS, writes=not has_table) as connection:
                    if not has_table:
                        _spent.create(connection, checkfirst=True)
                    row = {"key": key, "at": time.time(), "version": _VERSION}
                    connection.execute(_spent.insert().values(row))
            except IntegrityError:
                return False
            except SQLAlchemyError as error:
                raise OSError(f"{backend.name}: {cause_of(error)}") from None
        return True
