"""Writes a batch of events, and computes their credit from the stored rows.

A conversation's search and its call may happen on different workers, and reach the database in
either order. So whichever worker writes an event replays that conversation's latest rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection

from palette.journal import rows
from palette.journal.credit import KEPT_SEARCHES, Credit, offers, replay
from palette.journal.events import Call, Catalog, Event, Search, Vote, storable
from palette.journal.tables import calls, catalogs, searches
from palette.manager import declared_size

_KEPT_CALL_ROWS = 512


def record(connection: Connection, events: Sequence[Event]) -> list[Vote]:
    """Write the events' rows, and return the votes that they give."""
    new: dict[str, list[Search | Call]] = defaultdict(list)
    for event in events:
        if not isinstance(event, Catalog):
            new[event.conversation].append(event)
    # Read far enough back to recognise a batch that was written already. A call has up to 4 rows.
    longest = max(map(len, new.values()), default=0)
    # A set, as one call may have several rows.
    stored: dict[str, set[Search | Call]] = defaultdict(set)
    for search in rows.read_latest(connection, Search, new.keys(), KEPT_SEARCHES + longest):
        stored[search.conversation].add(search)
    for call in rows.read_latest(connection, Call, new.keys(), _KEPT_CALL_ROWS + 4 * longest):
        stored[call.conversation].add(call)

    credits: list[Credit] = []
    for id, unwritten in new.items():
        # A batch is retried if its commit seemed to fail, but that commit may have succeeded. Skip
        # the events that are already stored.
        stored_times = {(type(each), each.at) for each in stored[id]}
        unwritten[:] = [each for each in unwritten if (type(each), each.at) not in stored_times]
        _number(unwritten, after=stored[id])
        credits += _new_credits(unwritten, stored[id])
    credits.sort(key=lambda credit: credit.call.at)

    search_rows = [
        vars(each) for unwritten in new.values() for each in unwritten if isinstance(each, Search)
    ]
    rows.insert(connection, searches, search_rows)
    rows.insert(connection, calls, [row for credit in credits for row in _call_rows(credit)])
    _replace_catalogs(connection, [each for each in events if isinstance(each, Catalog)])
    return [vote for credit in credits for vote in credit.votes()]


def _number(new: Sequence[Search | Call], after: set[Search | Call]) -> None:
    """Number a conversation's new searches, continuing from its stored searches."""
    last = max((each.number for each in after if isinstance(each, Search)), default=0)
    for number, search in enumerate((each for each in new if isinstance(each, Search)), last + 1):
        search.number = number


def _new_credits(new: Sequence[Search | Call], stored: set[Search | Call]) -> Iterator[Credit]:
    """Yield the credits that are not stored yet.

    A stored call can gain credit too, if another worker's search is written after the call.
    """
    for call, queries in replay([*stored, *new]):
        if call not in stored:
            yield Credit(call, queries)
        elif late := [each for each in queries if each not in stored]:
            yield Credit(call, late)


def _call_rows(credit: Credit) -> list[dict[str, Any]]:
    call = credit.call
    credited = [
        {
            "number": each.number,
            "query": None if call.is_pending else each.query,
            "is_direct": offers(each, call.tool),
        }
        for each in credit.queries
    ]
    uncredited: dict[str, Any] = {"number": None, "query": None, "is_direct": False}
    return [vars(call) | each for each in credited or [uncredited]]


def _replace_catalogs(connection: Connection, new: Sequence[Catalog]) -> None:
    for catalog in {each.tenant: each for each in new}.values():
        tools = [tool for tool in catalog.tools if not tool.exempt]
        sizes = {storable(tool.name): declared_size(tool) for tool in tools}
        connection.execute(catalogs.delete().where(catalogs.c.tenant == catalog.tenant))
        row = {"tenant": catalog.tenant, "at": catalog.at, "sizes": sizes}
        rows.insert(connection, catalogs, [row])
