"""The interfaces of ranking, and the boosts that apply to any ranker.

A user implements `Ranker`. Internally, each scope has its own `Index`, and an `Engine` ranks
several indexes as if they were one. A search reads only the indexes of its agent's scopes, so one
tenant's tools can neither slow another tenant's search nor change its ranking.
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
        """Drop the `removed` tools and index the `added` ones, replacing any with the same name.

        Called before a search if the tools have changed, by one thread at a time.
        """

    def rank(self, query: str, allowed: Callable[[str], bool]) -> Iterable[str]:
        """Return the names of the tools that fit a query, best first.

        The palette reads only as many names as it needs. Calls may run concurrently with each
        other and with `update`.

        Args:
            query: What the model asked for.
            allowed: Returns whether the agent may find a tool. The palette drops other names
                anyway, so you need it only if you truncate your results.
        """


Mask = NDArray[np.bool_]

_KEPT_MASKS = 8


class Subset:
    """A fixed set of tool names. It never changes, so it can cache its mask for each index."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        self._masks: dict[int, Mask] = {}

    def mask(self, version: int, slots: Mapping[str, int], size: int) -> Mask:
        """Return a boolean array that marks these names' slots in one version of an index."""
        mask = self._masks.get(version)
        if mask is None:
            mask = np.zeros(size, dtype=bool)
            mask[[slots[name] for name in self.names if name in slots]] = True
            if len(self._masks) >= _KEPT_MASKS:
                self._masks = {}
            self._masks[version] = mask
        return mask


class Allowed(NamedTuple):
    """The tools that a search may return."""

    check: Callable[[str], object]
    """The authoritative test of each name."""
    among: Sequence[Subset] | None = None
    """A quick prefilter that holds every name that passes `check`. None if nothing narrows it."""


class Index(Protocol):
    """An engine's data about the tools of one scope."""

    def update(self, added: Sequence[Tool], removed: Sequence[str]) -> None:
        """Drop the `removed` tools and index the `added` ones, replacing any with the same name."""

    def close(self) -> None:
        """Release the index, which no further search will read. This must be quick."""


IndexType = TypeVar("IndexType", bound=Index)


class Engine(Protocol[IndexType]):
    """Ranks the tools of several indexes together."""

    def new_index(self) -> IndexType: ...

    def rank(
        self, indexes: Sequence[IndexType], query: str, allowed: Allowed
    ) -> Iterable[tuple[str, float]]:
        """Return names and scores, best first. If indexes share a name, the earlier one wins."""

    def unmentioned(
        self, indexes: Sequence[IndexType], query: str, allowed: Allowed, best: str | None
    ) -> list[str]:
        """Return the query's words that no allowed tool mentions, unless `best` matches well."""


_COMPARED = 24
"""How many of the top results are reordered by boosts."""


def boosted(scored: Iterable[tuple[str, float]], boosts: Mapping[str, float]) -> Iterator[str]:
    """Add each boost to its tool's score, on a scale where the best match has 1.

    Only a boost of 1 or more can take the first place, so that a guess never hides the best match.
    """
    rest = iter(scored)
    if not boosts:
        return map(itemgetter(0), rest)
    totals = dict(boosts)
    head, relative_score = [*islice(rest, _COMPARED)], 1.0
    for name, score in head:
        # A ranker may put a lower score first. `min` preserves the ranker's order.
        relative_score = min(relative_score, score / (head[0][1] or 1))
        totals[name] = relative_score + boosts.get(name, 0)
    order = sorted(dict.fromkeys([*map(itemgetter(0), head), *boosts]), key=lambda n: -totals[n])
    first = [head[0][0]] if head and boosts.get(order[0], 0) < 1 else []
    return chain(first, order, map(itemgetter(0), rest))
