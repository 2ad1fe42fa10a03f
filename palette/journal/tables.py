"""The journal's tables. They store no tool arguments and no tool results.

A row's `tenant` is a tenant key, a JSON list. It is `[name]` for a named tenant. For other agents
it is `[null, *ids]` with the ids of their ancestors, and `[]` for roots. Rows from before version 3
lack that `null`.
"""

import sqlalchemy as sql
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, Table, Text

VERSION = 3

metadata = sql.MetaData()

about = Table(
    "palette_journal",
    metadata,
    Column("version", Integer, nullable=False),
    # Each write transaction increments this, and stamps the lessons and tombstones that it changes.
    Column("revision", BigInteger, nullable=False),
)
searches = Table(
    "palette_searches",
    metadata,
    Column("at", Double, nullable=False, index=True),
    Column("tenant", Text, nullable=False),
    Column("conversation", Text, nullable=False),
    Column("number", Integer, nullable=False),
    Column("query", Text, nullable=False),
    Column("is_query", Boolean, nullable=False),
    Column("loaded", JSON, nullable=False),
    Column("listed", JSON, nullable=False),
    Column("bytes", Integer, nullable=False),
    # Agents without a tenant share a key with their siblings, so `forget` finds one agent's rows by
    # this hash of its id. It is empty under a named tenant, and NULL before version 3.
    Column("agent", Text),
    Index("ix_palette_searches_conversation", "conversation"),
)
# A tool's first call in a conversation has one row for each credited query, or a single row if no
# query gets credit. A call that awaits approval stores its query's `number` but not the text, so
# that nothing is learnt from it.
calls = Table(
    "palette_calls",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("tenant", Text, nullable=False),
    Column("conversation", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("number", Integer),
    Column("query", Text),
    Column("is_direct", Boolean, nullable=False),
    Column("is_baseline", Boolean, nullable=False, server_default=sql.false()),
    Column("is_pending", Boolean, nullable=False, server_default=sql.false()),
    Index("ix_palette_calls_conversation", "conversation"),
    sqlite_autoincrement=True,
)
# What has been learnt: one `Lesson` as JSON in each slot. A slot is emptied and never deleted, so
# that a worker finds every change by its revision.
lessons = Table(
    "palette_lessons",
    metadata,
    Column("slot", Integer, primary_key=True, autoincrement=False),
    Column("revision", BigInteger, nullable=False, index=True),
    Column("lesson", Text),
)
# When a tenant was forgotten, so that other workers drop its rows that still wait to be written.
tombstones = Table(
    "palette_tombstones",
    metadata,
    Column("name_hash", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("revision", BigInteger, nullable=False, index=True),
)
# The size in bytes of each tool that a tenant's searches could find. Global tools are stored once,
# under `GLOBAL`.
catalogs = Table(
    "palette_catalogs",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("sizes", JSON, nullable=False),
)
GLOBAL = "global"
"""The `tenant` of the global tools' row. It is not a JSON list, so no tenant key can equal it."""
