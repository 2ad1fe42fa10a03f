"""The journal's tables. They hold no arguments and no results."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, MetaData, Table, Text

VERSION = 1

metadata = MetaData()

about = Table(
    "palette_journal",
    metadata,
    Column("version", Integer, nullable=False),
    # It goes up with each deletion, so that other workers know to learn afresh.
    Column("deletions", Integer, nullable=False),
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
)
# A tool's first call in a conversation has one row for each query that it goes to, or one for none.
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
    sqlite_autoincrement=True,
)
# The bytes of each tool that a tenant's searches had to choose from. Global ones stand only once.
catalogs = Table(
    "palette_catalogs",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("sizes", JSON, nullable=False),
)
GLOBAL = "global"
"""No tenant has this key, as each of theirs is a JSON list."""
