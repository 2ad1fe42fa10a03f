"""The interfaces of ranking, and the boosts that apply to any ranker.

A user implements `Ranker`. An `Engine` ranks several indexes as if they were one. Each scope
has an index of its own, and a search reads only its agent's. So one tenant's tools can neither slow
another's search nor shift its ranking.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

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


Mask = NDArray[np.bool_]

_KEPT_MASKS = 8


class Subset:
    """Names of tools. It never changes, so it keeps their places in each index that asks."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        self._masks: dict[int, Mask] = {}

    def mask(self, version: int, slots: Mapping[str, int], size: int) -> Mask:
        """Mark the slots of these names in one version of an index."""
        if (mask := self._masks.get(version)) is None:
            mask = np.zeros(size, dtype=bool)
            mask[[slots[name] for name in self.names if name in slots]] = True
            if len(self._masks) >= _KEPT_MASKS:
                self._masks = {}
            self._masks[version] = mask
        return mask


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


_COMPARED = 24


def boosted(scored: Iterable[tuple[str, float]], boosts: Mapping[str, float]) -> Iterator[str]:
    """Add each boost to its tool's score, on a scale where the best match has 1.

    Only a boost of 1 or more can take the first place, so that a guess never hides the best match.
    """
    rest = iter(scored)
    if not boosts:
        return map(itemgetter(0), rest)
    totals = dict(boosts)
    head, share = [*islice(rest, _COMPARED)], 1.0
    for name, score in head:
        share = min(share, score / (head[0][1] or 1))  # a ranker may put a lower score first
        totals[name] = share + boosts.get(name, 0)
    order = sorted(dict.fromkeys([*map(itemgetter(0), head), *boosts]), key=lambda n: -totals[n])
    first = [head[0][0]] if head and boosts.get(order[0], 0) < 1 else []
    return chain(first, order, map(itemgetter(0), rest))
