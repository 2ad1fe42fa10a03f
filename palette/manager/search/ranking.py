"""The second step of a search: ranking, which may be slow and so runs outside the lock."""

import re
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from palette.manager.search.naming import Named
from palette.manager.search.request import Request
from palette.manager.search.services import requiring
from palette.manager.view import View
from palette.runtime import without_namespace
from palette.search import Allowed, boosted

_MAX_LOADED_OR_LISTED = 30
"""How many hidden tools to rank if a search loads the best ones and lists the next best."""
MAX_GROUP_LISTING = 200
_MAX_NEAR_MISSES = 8
_MAX_ALREADY_LOADED = 64
_SEPARATORS = re.compile(r"[\W_]+")


class Ranking(NamedTuple):
    """The best tools for a query. Look each up again, as it may be forbidden or gone by now."""

    names: list[str]
    is_group_listing: bool = False
    """Whether the query was a group's name. Then the order means nothing."""
    trusted: frozenset[str] = frozenset()
    """The tools with a boost of 1 or more, which may displace the best match."""
    unmentioned: tuple[str, ...] = ()
    """If nothing matches well, the words of the query that no tool mentions."""
    nearest: tuple[str, ...] = ()
    """For each unknown name, the best match for its words."""


Rank = Callable[[Mapping[str, float]], Ranking]
"""A function that takes the boosts, by tool name, and returns the ranking."""


def prepare_ranking(view: View, request: Request, named: Named) -> Rank:
    """Gather what ranking needs, under the lock, and return a function to call outside it."""
    rank = _for_query(view, request, named)
    if not named.unknown:
        return rank
    engine, allowed = view.index.pool.engine, view.allowed()
    lazy_indexes = dict.fromkeys(scope.search.open() for scope in view.scopes)

    def with_near_misses(boosts: Mapping[str, float]) -> Ranking:
        indexes = [each.current() for each in lazy_indexes]
        # `mcp` and a provider's namespace are in many names, and say nothing about the tool.
        guesses = [without_namespace(name).removeprefix("mcp__") for name in named.unknown]
        ranked = [engine.rank(indexes, _as_words(n), allowed) for n in guesses[:_MAX_NEAR_MISSES]]
        nearest = [name for each in ranked for name in islice(boosted(each, {}), 1)]
        return rank(boosts)._replace(nearest=(*nearest,))

    return with_near_misses


def _as_words(name: str) -> str:
    return _SEPARATORS.sub(" ", name)


def _for_query(view: View, request: Request, named: Named) -> Rank:
    config, query = view.config, request.query
    is_group = config.max_load_bytes and "*" not in query
    if group := view.group(query.removeprefix("+")) if is_group else []:
        listed = _first_hidden(view, group, MAX_GROUP_LISTING)
        return lambda boosts: Ranking(listed, is_group_listing=True)
    if not named.needs_ranking:
        return lambda boosts: Ranking([])

    engine, allowed = view.index.pool.engine, _allowed(view, request)
    # A scope and one above it may hold the same definitions, and so share an index.
    lazy_indexes = dict.fromkeys(scope.search.open() for scope in view.scopes)
    places = max(config.max_results, _MAX_LOADED_OR_LISTED if config.max_load_bytes else 0)

    def rank(boosts: Mapping[str, float]) -> Ranking:
        indexes = [each.current() for each in lazy_indexes]
        boosts = {
            n: boost for n, boost in boosts.items() if view.tool_under_lock(n) and allowed.check(n)
        }
        names = _first_hidden(view, boosted(engine.rank(indexes, query, allowed), boosts), places)
        trusted = frozenset(name for name, boost in boosts.items() if boost >= 1)
        best = names[0] if names else None
        if named.tools or best in trusted:
            return Ranking(names, trusted=trusted)
        unmentioned = engine.unmentioned(indexes, query, allowed, best)
        return Ranking(names, trusted=trusted, unmentioned=(*unmentioned,))

    return rank


def _allowed(view: View, request: Request) -> Allowed:
    """Return the tools that the agent may find, narrowed by the query's `+` words."""
    allowed, required = view.allowed(), request.required()
    if not required:
        return allowed
    fits = requiring(required, view.labels())

    def check(name: str) -> bool:
        tool = view.tool_under_lock(name)
        return tool is not None and fits(tool)

    return allowed._replace(check=check)


def _first_hidden(view: View, ranked: Iterable[str], places: int) -> list[str]:
    """Read `ranked` until `places` hidden tools are found. Visible tools do not count."""
    names: dict[str, None] = {}
    hidden = 0
    for name in ranked:
        if name in names:
            continue
        if not view.is_visible(name):
            hidden += 1
        elif len(names) - hidden >= _MAX_ALREADY_LOADED:
            continue
        names[name] = None
        if hidden == places:
            break
    return [*names]
