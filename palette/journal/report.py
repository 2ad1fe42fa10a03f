"""Summarises a journal for an operator: which searches failed, and which tools go unused."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection, Table

from palette.database import Where
from palette.journal.database import Database
from palette.journal.rows import belongs_to
from palette.journal.tables import GLOBAL, calls, catalogs, searches

_BASELINE_SHARE = 0.5
"""A tool that this share of conversations loads and calls would be cheaper in the baseline."""
_MIN_CONVERSATIONS = 3
_SEARCH_COLUMNS = [column.name for column in searches.c if column.name != "agent"]
_CALL_COLUMNS = ("tenant", "conversation", "tool", "number", "query", "is_direct")
"""The columns that every version of the journal has."""


def report(
    where: Where, tools: set[str] | None = None, tenant: str | None = None, since: float = 0
) -> dict[str, Any]:
    """Return a journal's statistics.

    They include no estimate of savings, as a journal does not record the size of requests.

    Args:
        where: The journal's file or URL.
        tools: The names of the current tools. By default, the tools that the journal has seen.
        tenant: Count only the rows of the tenant with this name.
        since: Count only the rows from this Unix time on.

    Raises:
        ValueError: The journal cannot be read.
    """

    def selected(connection: Connection, table: Table, columns: Iterable[str]) -> Iterator[Any]:
        statement = sql.select(*(table.c[name] for name in columns)).where(table.c.at >= since)
        rows = connection.execute(statement.execution_options(yield_per=10_000))
        return (row for row in rows if tenant is None or belongs_to(row.tenant, [tenant]))

    tally = _Tally()
    with Database(where).reading() as connection:
        for call in selected(connection, calls, _CALL_COLUMNS):
            tally.add_call(call)
        for search in selected(connection, searches, _SEARCH_COLUMNS):
            tally.add_search(search)
        known = {
            name
            for row in connection.execute(catalogs.select())
            if tenant is None or row.tenant == GLOBAL or belongs_to(row.tenant, [tenant])
            for name in row.sizes
        }
    if tools is not None:
        tally.found &= tools
    return tally.summary(known if tools is None else tools)


def labelled_queries(where: Where) -> dict[str, list[str]]:
    """Map each query that led to a call to the called tools. Raises ValueError as `report` does."""
    pairs = sql.select(calls.c.query, calls.c.tool).where(calls.c.query.is_not(None)).distinct()
    labelled: dict[str, list[str]] = {}
    with Database(where).reading() as connection:
        for query, tool in sorted(map(tuple, connection.execute(pairs))):
            labelled.setdefault(query, []).append(tool)
    return labelled


@dataclass
class _Tally:
    """Accumulates the statistics row by row. Add all calls before any search.

    Attributes:
        fruitful: The conversation and number of each query whose result led to a call.
        called_instead: The tool that was called after a query whose result did not name it.
        called: A (conversation, tool) pair for each tool that a conversation called.
        loaded: A (conversation, tool) pair for each tool that a conversation loaded.
        found: The tools that some result has named.
    """

    searches: int = 0
    queries: int = 0
    bytes_spent: int = 0
    conversations: set[str] = field(default_factory=set)
    fruitful: set[tuple[str, int]] = field(default_factory=set)
    led_nowhere: Counter[str] = field(default_factory=Counter)
    called_instead: dict[str, str] = field(default_factory=dict)
    called: set[tuple[str, str]] = field(default_factory=set)
    loaded: set[tuple[str, str]] = field(default_factory=set)
    found: set[str] = field(default_factory=set)

    def add_call(self, row: Any) -> None:
        self.conversations.add(row.conversation)
        self.called.add((row.conversation, row.tool))
        if row.is_direct:
            self.fruitful.add((row.conversation, row.number))
        else:
            self.called_instead[row.query] = row.tool

    def add_search(self, row: Any) -> None:
        self.searches += 1
        self.queries += row.is_query
        self.bytes_spent += row.bytes
        self.conversations.add(row.conversation)
        self.found.update(row.loaded, row.listed)
        self.loaded.update((row.conversation, name) for name in row.loaded)
        if row.is_query and (row.conversation, row.number) not in self.fruitful:
            self.led_nowhere[row.query] += 1

    def summary(self, tools: set[str]) -> dict[str, Any]:
        ever_called = {tool for _, tool in self.called}
        loads = Counter(tool for _, tool in self.loaded)
        unused = Counter({tool: loads[tool] for tool in self.found - ever_called})
        used = Counter(tool for _, tool in self.called & self.loaded)
        often = max(_MIN_CONVERSATIONS, _BASELINE_SHARE * len(self.conversations))
        fruitful_queries = self.queries - self.led_nowhere.total()
        return {
            "share_led_to_call": fruitful_queries / self.queries if self.queries else None,
            "searches": self.searches,
            "queries": self.queries,
            "conversations": len(self.conversations),
            "tools": len(tools),
            "bytes_spent": self.bytes_spent,
            "led_nowhere": [
                {"query": query, "searches": times, "then_called": self.called_instead.get(query)}
                for query, times in _by_count(self.led_nowhere)
            ],
            "never_found": sorted(tools - self.found - ever_called),
            "never_called": [{"tool": tool, "loaded": times} for tool, times in _by_count(unused)],
            "for_baseline": [
                {"tool": tool, "conversations": times}
                for tool, times in _by_count(used)
                if times >= often
            ],
        }


def _by_count(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))
