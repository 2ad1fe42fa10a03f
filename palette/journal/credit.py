"""Decides which of a conversation's queries led to a call.

A tool's first call is credited to the query that loaded or listed it. If no query did, the model
found the tool by name after a fruitless query, and that query gets the credit. So do the fruitless
queries just before, as they were probably earlier attempts to find the same tool.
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
        call = self.call
        return [
            Vote(call.at, call.tenant, call.conversation, each.query, call.tool, is_direct)
            for each in self.queries
            for is_direct in [offers(each, call.tool)]
            if not call.is_pending
        ]


class Conversation:
    """The latest searches of one conversation, and the tools that it has called."""

    def __init__(self) -> None:
        self.called: set[str] = set()
        self._searches: deque[Search] = deque(maxlen=KEPT_SEARCHES)
        self._fruitful: set[Search] = set()

    def add_search(self, search: Search) -> None:
        self.called -= set(search.loaded)  # the model has looked for them anew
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
        queries = [each for each in newest_first if each.is_query]
        loader = next((each for each in queries if call.tool in each.loaded), None)
        if loader or call.is_baseline:  # a baseline tool is called whatever was searched for
            return loader
        if lister := next((each for each in queries if offers(each, call.tool)), None):
            return lister
        by_name = next((at for at, each in enumerate(newest_first) if call.tool in each.loaded), 0)
        before = next((each for each in newest_first[by_name:] if each.is_query), None)
        return None if before in self._fruitful else before


def replay(events: Iterable[Search | Call]) -> Iterator[Credit]:
    """Give the credits of one conversation, whose events may come from several workers."""
    conversation = Conversation()
    for event in sorted(events, key=lambda event: event.at):
        if isinstance(event, Search):
            conversation.add_search(event)
        elif credit := conversation.add_call(event):
            yield credit


def offers(search: Search, tool: str) -> bool:
    return tool in search.loaded or tool in search.listed
