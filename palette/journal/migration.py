"""Migrates a journal from schema version 1, which release 0.3 wrote, to version 2.

Version 1 had no table of lessons, and relearnt from the recorded calls at each start. The migration
builds that table once, and leaves the existing rows unchanged.
"""

from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection
from sqlalchemy.schema import CreateColumn

from palette.journal.events import Vote
from palette.journal.learning import MAX_QUERIES, Lessons
from palette.journal.rows import write_lessons
from palette.journal.tables import about, calls, metadata, searches

_VOTES_PER_QUERY = 20
"""Enough votes to fill the ballots of a query's five latest conversations."""


def migrate_from_version_1(connection: Connection) -> None:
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
