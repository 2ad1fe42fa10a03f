"""Decides which of a conversation's queries led to a call.

A tool's first call is credited to the query that loaded or listed the tool. If no query did, the
model found the tool by name after a fruitless query (one that has led to no call), and that query
gets the credit. The fruitless queries just before the credited one get credit too, as they were
probably earlier attempts to find the same tool.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from palette.journal.events import Call, Search, Vote

KEPT_SEARCHES = 64
_MAX_EARLIER_ATTEMPTS = 3


class Credit(NamedTuple):
    """A call, and the queries that led to it."""

    call: Call
    queries: Sequence[Search]

    def votes(self) -> list[Vote]:
        """Return one vote for each query. A call that awaits approval gives no votes."""
        call = self.call
        if call.is_pending:
            return []
        return [
            Vote(
                call.at,
                call.tenant,
                call.conversation,
                search.query,
                call.tool,
                is_direct=offers(search, call.tool),
            )
            for search in self.queries
        ]


class Conversation:
    """The latest searches of one conversation, and the tools that it has called."""

    def __init__(self) -> None:
        self.called: set[str] = set()
        self._searches: deque[Search] = deque(maxlen=KEPT_SEARCHES)
        self._fruitful: set[Search] = set()

    def add_search(self, search: Search) -> None:
        self.called -= set(search.loaded)  # a tool that is loaded again can earn credit again
        self._searches.append(search)
        self._fruitful.intersection_update(self._searches)

    def add_call(self, call: Call) -> Credit | None:
        """Return the credit for a tool's first call, or None for a repeated call."""
        if call.tool in self.called:
            return None
        queries = self._queries_for(call)
        if not call.is_pending:
            self.called.add(call.tool)
            self._fruitful.update(queries)
        return Credit(call, queries)

    def _queries_for(self, call: Call) -> list[Search]:
        newest_first = [*reversed(self._searches)]
        if (finder := self._finder(call, newest_first)) is None:
            return []
        earlier = [each for each in newest_first[newest_first.index(finder) + 1 :] if each.is_query]
        attempts = [*takewhile(lambda each: each not in self._fruitful, earlier)]
        return [finder, *attempts[:_MAX_EARLIER_ATTEMPTS]]

    def _finder(self, call: Call, newest_first: list[Search]) -> Search | None:
        """Return the query that found the called tool, or None if no query deserves credit."""
        queries = [each for each in newest_first if each.is_query]
        loader = next((each for each in queries if call.tool in each.loaded), None)
        # A baseline tool is visible without a search, so its call says nothing about other queries.
        if loader or call.is_baseline:
            return loader
        if lister := next((each for each in queries if offers(each, call.tool)), None):
            return lister
        # Take the last query before the tool was loaded by name, or else the last query of all.
        by_name = next((at for at, each in enumerate(newest_first) if call.tool in each.loaded), 0)
        before = next((each for each in newest_first[by_name:] if each.is_query), None)
        return None if before in self._fruitful else before


def replay(events: Iterable[Search | Call]) -> Iterator[Credit]:
    """Yield the credits of one conversation, whose events may come from several workers."""
    conversation = Conversation()
    for event in sorted(events, key=lambda event: event.at):
        if isinstance(event, Search):
            conversation.add_search(event)
        elif credit := conversation.add_call(event):
            yield credit


def offers(search: Search, tool: str) -> bool:
    """Return whether the search's result loaded or listed the tool."""
    return tool in search.loaded or tool in search.listed
