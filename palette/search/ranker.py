"""What the palette asks of a ranker."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, runtime_checkable

from palette.runtime import Tool


@runtime_checkable
class Ranker(Protocol):
    """Orders tools by relevance. The palette itself puts tools that the query names first."""

    def update(self, added: Sequence[Tool], removed: Sequence[str]) -> None:
        """Forget `removed`, and learn `added`, which replace any tools of the same names.

        Called before a search if the catalogue has changed, by one thread at a time.
        """

    def rank(self, query: str, allowed: Callable[[str], bool]) -> Iterable[str]:
        """Return the names of the tools that fit a query, best first.

        Only as many as needed are read. Searches may overlap each other and an `update`.

        Args:
            query: What the model asked for.
            allowed: Tells whether the agent may find a tool. Other names are dropped anyway, so you
                need it only if you cut your list short.
        """
