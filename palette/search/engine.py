"""Ranking over several indexes as if they were one.

Each scope has an index of its own, and a search reads only those of its agent. So one tenant's
tools can neither slow another's search nor shift its ranking.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from palette.runtime import Tool
from palette.search.subset import Subset


class Allowed(NamedTuple):
    """Which tools a search may give."""

    check: Callable[[str], object]
    """It has the last word on each name."""
    among: Sequence[Subset] | None = None
    """Every name that passes is in one of these. None if no rule narrows the search."""


class Index(Protocol):
    def update(self, added: Sequence[Tool], removed: Sequence[str]) -> None:
        """Forget `removed`, and learn `added`, which replace any tools of the same names."""

    def close(self) -> None:
        """No further search will read this index. It must be quick."""


IndexType = TypeVar("IndexType", bound=Index)


class Engine(Protocol[IndexType]):
    def new_index(self) -> IndexType: ...

    def rank(
        self, indexes: Sequence[IndexType], query: str, allowed: Allowed
    ) -> Iterable[tuple[str, float]]:
        """Names and their scores, best first. Of two indexes with a name, the earlier counts."""

    def unmentioned(
        self, indexes: Sequence[IndexType], query: str, allowed: Allowed, best: str | None
    ) -> list[str]:
        """Return the query's words that no allowed tool mentions, unless `best` matches well."""
