"""Which of an agent's queries led to a call."""

from collections import deque
from dataclasses import dataclass
from uuid import uuid4

from palette import SearchResult

_KEPT_QUERIES = 32
_MAX_FRUITLESS = 3


@dataclass(eq=False)
class Query:
    number: int
    result: SearchResult
    is_fruitful: bool = False

    def loaded(self, tool: str) -> bool:
        return tool in self.result.newly_unlocked or tool in self.result.wanted_again

    def offered(self, tool: str) -> bool:
        listed = [each.name for each in self.result.related]
        return tool in (*self.result.newly_unlocked, *self.result.already_loaded, *listed)


class Conversation:
    """One agent's latest queries, and the tools that it has called."""

    def __init__(self, tenant: str) -> None:
        self.id, self.tenant = uuid4().hex, tenant
        self._searches = 0
        self.called: set[str] = set()
        self._queries: deque[Query] = deque(maxlen=_KEPT_QUERIES)

    def searched(self, result: SearchResult) -> int:
        """Return the search's number."""
        self._searches += 1
        self.called -= {*result.newly_unlocked, *result.wanted_again}  # it was looked for anew
        if not (result.is_by_name or result.is_preview):
            self._queries.append(Query(self._searches, result))
        return self._searches

    def credit(self, tool: str, needed_finding: bool) -> list[Query]:
        """Return the queries that a tool's first call goes to.

        A tool that the agent had from the start is called whatever was searched for. So it counts
        only for a query whose best match it was.
        """
        self.called.add(tool)
        latest = [*reversed(self._queries)]
        leading = [each for each in latest if each.loaded(tool)]
        if needed_finding:
            leading = leading or [each for each in latest if each.offered(tool)] or latest
        if not leading:
            return []
        credited = [leading[0]]
        leading[0].is_fruitful = True
        for earlier in latest[latest.index(leading[0]) + 1 :][:_MAX_FRUITLESS]:
            if earlier.is_fruitful:
                break
            credited.append(earlier)
            # One that found nothing to call has had its answer, so later calls are not its.
            earlier.is_fruitful = True
        return credited
