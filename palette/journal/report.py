"""What a journal says about the catalogue, for an operator."""

from collections import Counter
from os import PathLike
from typing import Any

import sqlalchemy as sql

from palette.journal.database import Database
from palette.journal.tables import calls, catalogs, searches

_BASELINE_SHARE = 0.5
"""A tool that this share of conversations searches for and calls is cheaper in the baseline."""
_MIN_CONVERSATIONS = 3


def report(where: str | PathLike[str], tools: set[str] | None = None) -> dict[str, Any]:
    """Sum up a journal. It gives no saving, as a journal does not know the size of any request.

    Args:
        where: The journal's file or URL.
        tools: The names of today's tools. By default, those that the journal has seen.

    Raises:
        ValueError: The journal cannot be read.
    """
    with Database(where).reading() as connection:
        sizes = {row.tenant: row.sizes for row in connection.execute(catalogs.select())}
        called = connection.execute(calls.select()).all()
        fruitful = {(row.conversation, row.number) for row in called if row.is_direct}
        led_nowhere, loaded, found = Counter[str](), set[tuple[str, str]](), set[str]()
        tenants: dict[str, str] = {}
        count = spent = 0
        for row in connection.execute(searches.select()):
            count, spent = count + 1, spent + row.bytes
            tenants[row.conversation] = row.tenant
            found.update(row.loaded, row.listed)
            loaded.update((row.conversation, name) for name in row.loaded)
            if row.is_query and (row.conversation, row.number) not in fruitful:
                led_nowhere[row.query] += 1
    used = {(row.conversation, row.tool) for row in called}
    ever_called = {tool for _, tool in used}
    if tools is None:
        tools = {name for each in sizes.values() for name in each}
    else:
        found &= tools
    conversations = len(tenants.keys() | {conversation for conversation, _ in used})
    often = max(_MIN_CONVERSATIONS, _BASELINE_SHARE * conversations)
    answers = {row.query: row.tool for row in called if not row.is_direct}
    wasted = Counter(tool for _, tool in loaded - used if tool not in ever_called)
    return {
        "searches": count,
        "conversations": conversations,
        "tools": len(tools),
        "bytes_spent": spent,
        "led_nowhere": [
            {"query": query, "searches": times, "then_called": answers.get(query)}
            for query, times in _by_count(led_nowhere)
        ],
        "never_found": sorted(tools - found - ever_called),
        "never_called": [
            {"tool": tool, "loaded": times}
            for tool, times in _by_count(Counter({t: wasted[t] for t in found - ever_called}))
        ],
        "for_baseline": [
            {"tool": tool, "conversations": times}
            for tool, times in _by_count(Counter(tool for _, tool in used & loaded))
            if times >= often
        ],
    }


def labelled_queries(where: str | PathLike[str]) -> dict[str, list[str]]:
    """Each query that led to a call, with the tools. Raises ValueError as `report` does."""
    pairs = sql.select(calls.c.query, calls.c.tool).where(calls.c.query.is_not(None)).distinct()
    labelled: dict[str, list[str]] = {}
    with Database(where).reading() as connection:
        for query, tool in sorted(map(tuple, connection.execute(pairs))):
            labelled.setdefault(query, []).append(tool)
    return labelled


def _by_count(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))
