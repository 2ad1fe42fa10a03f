"""Migrates a journal from the schema versions of earlier releases. No existing row changes."""

import json
from dataclasses import replace
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection
from sqlalchemy.schema import CreateColumn

from palette.journal.events import Vote
from palette.journal.learning import MAX_QUERIES, Lessons
from palette.journal.rows import next_revision, read_lessons, write_lessons
from palette.journal.tables import about, calls, metadata, searches
from palette.journal.tenants import key_of_ids

_VOTES_PER_QUERY = 20
"""Enough votes to fill the ballots of a query's five latest conversations."""


def migrate(connection: Connection, version: int) -> None:
    for step in (_from_version_1, _from_version_2)[version - 1 :]:
        step(connection)


def _from_version_1(connection: Connection) -> None:
    """Build the table of lessons. Release 0.3 relearnt from the recorded calls at each start."""
    alter = connection.exec_driver_sql
    alter(f"ALTER TABLE {about.name} DROP COLUMN deletions")
    alter(f"ALTER TABLE {about.name} ADD COLUMN revision BIGINT NOT NULL DEFAULT 0")
    for column in (calls.c.is_baseline, calls.c.is_pending):
        alter(f"ALTER TABLE {calls.name} ADD COLUMN {CreateColumn(column).compile(connection)}")
    metadata.create_all(connection)
    for index in (*searches.indexes, *calls.indexes):
        index.create(connection, checkfirst=True)
    learnt = Lessons()
    for row in connection.execute(_latest_votes()):
        learnt.learn(Vote._make(row))
    write_lessons(connection, learnt.draft(), revision=1)
    connection.execute(about.update().values(version=2, revision=1))


def _from_version_2(connection: Connection) -> None:
    """Keep tenants' names apart from agents' ids, which release 0.4 wrote alike.

    A key with one entry may be either, so both get what was learnt under it.
    """
    connection.exec_driver_sql(f"ALTER TABLE {searches.name} ADD COLUMN agent TEXT")
    stored = read_lessons(connection, after=0)
    changed, free_slot = {}, max(stored, default=-1) + 1
    for slot, lesson in stored.items():
        if lesson and (ids := json.loads(lesson.tenant)):
            if len(ids) == 1:
                slot, free_slot = free_slot, free_slot + 1
            changed[slot] = replace(lesson, tenant=key_of_ids(*ids))
    write_lessons(connection, changed, next_revision(connection))
    connection.execute(about.update().values(version=3))


def _latest_votes() -> sql.Select[Any]:
    """Select the latest votes of each tenant's latest queries, so that no tenant is crowded out."""
    query = calls.c.tenant, calls.c.query
    age = sql.over(sql.func.row_number(), calls.c.tenant, sql.func.max(calls.c.id).desc())
    by_age = sql.select(*query).where(calls.c.query.is_not(None)).group_by(*query).order_by(age)
    kept = by_age.limit(MAX_QUERIES)
    vote_age = sql.over(sql.func.row_number(), query, calls.c.id.desc()).label("age")
    columns = [calls.c[field] for field in Vote._fields]
    votes = (
        sql.select(calls.c.id, *columns, vote_age).where(sql.tuple_(*query).in_(kept)).subquery()
    )
    latest = sql.select(*(votes.c[field] for field in Vote._fields))
    return latest.where(votes.c.age <= _VOTES_PER_QUERY).order_by(votes.c.id)
