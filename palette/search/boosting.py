"""Lifts some tools in any ranker's order."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from operator import itemgetter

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
