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
        """The names that are worth unlocking, best first. Only as many as needed are read.

        Others than the `allowed` ones are dropped anyway; ask it so that they take no place in
        a top ten. Searches may overlap each other and an `update`.
        """
