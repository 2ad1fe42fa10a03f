"""The statements that read, write and delete the journal's rows, inside a transaction."""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import sqlalchemy as sql
from sqlalchemy import Column, Connection, Table
from sqlalchemy.exc import DBAPIError

from palette.journal.events import Call, Search, name_hash
from palette.journal.learning import Slots
from palette.journal.lessons import Lesson
from palette.journal.tables import GLOBAL, about, calls, catalogs, lessons, searches, tombstones

logger = logging.getLogger("palette")

Stored = TypeVar("Stored", Search, Call)

_EXPIRED_AT_ONCE = 20_000
_BAD_ROW_CLASSES = ("22", "23", "54")
"""The SQLSTATE classes for invalid data, a broken constraint, and a value that is too large."""


def next_revision(connection: Connection) -> int:
    connection.execute(about.update().values(revision=about.c.revision + 1))
    return read_revision(connection)


def read_revision(connection: Connection) -> int:
    return int(connection.scalars(sql.select(about.c.revision)).one())


def read_lessons(connection: Connection, after: int) -> Slots:
    """Return the slots that have changed after a revision."""
    rows = connection.execute(lessons.select().where(lessons.c.revision > after))
    return {row.slot: Lesson.from_json(row.lesson) if row.lesson else None for row in rows}


def write_lessons(connection: Connection, slots: Slots, revision: int) -> None:
    if slots:
        connection.execute(lessons.delete().where(lessons.c.slot.in_(slots)))
        rows = [
            {"slot": slot, "revision": revision, "lesson": lesson and lesson.to_json()}
            for slot, lesson in slots.items()
        ]
        connection.execute(lessons.insert(), rows)


def read_tombstones(connection: Connection, after: int) -> dict[str, float]:
    """Return when each tenant was last forgotten, by the hash of its name."""
    new = tombstones.select().where(tombstones.c.revision > after).order_by(tombstones.c.revision)
    return {row.name_hash: row.at for row in connection.execute(new)}


def read_latest(
    connection: Connection, kind: type[Stored], conversations: Collection[str], count: int
) -> list[Stored]:
    """Return the latest searches or calls of each conversation."""
    table, names = searches if kind is Search else calls, [each.name for each in fields(kind)]
    age = sql.over(sql.func.row_number(), table.c.conversation, table.c.at.desc()).label("age")
    rows = sql.select(table, age).where(table.c.conversation.in_(conversations)).subquery()
    latest = sql.select(*(rows.c[name] for name in names)).where(rows.c.age <= count)
    return [kind(*row) for row in connection.execute(latest)]


def insert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert rows, dropping only those that the database rejects, for example for their encoding.

    A rejected batch is bisected until the bad rows are isolated.
    """
    if not rows:
        return
    try:
        with connection.begin_nested():
            connection.execute(table.insert(), rows)
    except DBAPIError as error:
        if not str(getattr(error.orig, "sqlstate", "")).startswith(_BAD_ROW_CLASSES):
            raise
        if len(rows) == 1:
            kind = type(error.orig).__name__  # the message may quote the user's query
            logger.warning("The journal has dropped a row that %s rejects: %s.", table.name, kind)
            return
        insert(connection, table, rows[: len(rows) // 2])
        insert(connection, table, rows[len(rows) // 2 :])


def delete_expired(connection: Connection, cutoff: float) -> bool:
    """Delete a limited batch of rows older than `cutoff`. Return whether more remain."""
    has_more = False
    for table in (searches, calls, catalogs, tombstones):
        expired = sql.select(table.c.at).where(table.c.at < cutoff).order_by(table.c.at)
        batch_end = connection.scalar(expired.offset(_EXPIRED_AT_ONCE).limit(1))
        condition = table.c.at < cutoff if batch_end is None else table.c.at <= batch_end
        connection.execute(table.delete().where(condition))
        has_more |= batch_end is not None
    return has_more


def delete_tenant(connection: Connection, names: Collection[str]) -> int:
    """Delete the rows whose tenant key has one of these names, and return how many there were."""
    deleted = 0
    for table in (searches, calls, catalogs):
        keys = [key for key in tenant_keys(connection, table) if belongs_to(key, names)]
        deleted += _delete_where(connection, table.c.tenant, keys)
    return deleted


def conversations_of(connection: Connection, ids: Collection[str]) -> set[str]:
    """Return the conversations in which an agent with one of these ids and no tenant searched."""
    is_theirs = searches.c.agent.in_([*map(name_hash, ids)])
    return {*connection.scalars(sql.select(searches.c.conversation).where(is_theirs))}


def delete_conversations(connection: Connection, ids: Collection[str]) -> int:
    return sum(_delete_where(connection, each.c.conversation, [*ids]) for each in (searches, calls))


def has_unattributed_searches(connection: Connection, key: str) -> bool:
    """Tell whether a key has searches from before version 3, which do not say who made them."""
    found = sql.exists().where(searches.c.tenant == key, searches.c.agent.is_(None))
    return bool(connection.scalar(sql.select(found)))


def _delete_where(connection: Connection, column: Column[str], values: Sequence[str]) -> int:
    deleted = 0
    for start in range(0, len(values), 10_000):  # a statement can have only so many parameters
        matching = column.in_(values[start : start + 10_000])
        deleted += connection.execute(column.table.delete().where(matching)).rowcount
    return deleted


def tenant_keys(connection: Connection, table: Table) -> list[str]:
    return [*connection.scalars(sql.select(table.c.tenant).distinct())]


def belongs_to(key: str, names: Collection[str]) -> bool:
    """Return whether a tenant key contains any of the names."""
    return key != GLOBAL and any(name in names for name in json.loads(key))
