"""The last step of a search: which tools load, which are only listed, and the result.

A search first finds the tools that the request names (`naming`), and then ranks the others
(`ranking`). Restrictions may change while it ranks, so this step looks each tool up again.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from palette.manager.results import Match, SearchResult
from palette.manager.search.naming import Named
from palette.manager.search.ranking import MAX_GROUP_LISTING, Ranking
from palette.manager.search.request import Request
from palette.manager.search.services import of_named_services
from palette.manager.view import View
from palette.runtime import Tool, cached_per_tool

_MAX_RELATED_IN_CATALOG = 8
"""Beyond this many related tools, a result lists only tools that the catalog does not name."""


class Selection(NamedTuple):
    matches: list[Tool]
    """The hidden tools to load, or to preview."""
    related: list[Tool]
    """The next best hidden tools."""
    visible: list[str]
    """The tools that were found but are already visible to the agent."""
    wanted_again: list[str]
    """The visible tools that were named, or that the search would have loaded."""


def select(view: View, request: Request, named: Named, ranking: Ranking) -> Selection:
    """Split the found tools into those to load, those to list, and those already visible."""
    asked, listed = [*named.tools, *ranking.nearest], []
    for members in map(view.tools, named.groups):
        if _all_fit(view, members):
            asked += [tool.name for tool in members]
        else:
            listed += [tool for tool in members if not view.is_visible(tool.name)]
    selection = _select(view, request, named._replace(tools=[*dict.fromkeys(asked)]), ranking)
    if not listed:
        return selection
    related = {tool.name: tool for tool in (*listed[:MAX_GROUP_LISTING], *selection.related)}
    for tool in selection.matches:
        related.pop(tool.name, None)
    return selection._replace(related=[*related.values()])


def _all_fit(view: View, group: list[Tool]) -> bool:
    """Tell whether a group is small enough to load. It is not ranked, so all or none load."""
    hidden = [tool for tool in group if not view.is_visible(tool.name)]
    budget = view.config.max_load_bytes or math.inf
    return len(hidden) <= view.config.max_results and sum(map(declared_size, hidden)) <= budget


def _select(view: View, request: Request, named: Named, ranking: Ranking) -> Selection:
    names = dict.fromkeys([*named.tools, *ranking.names])
    found = view.tools(names)
    visible = [tool.name for tool in found if view.is_visible(tool.name)]
    hidden = [tool for tool in found if tool.name not in visible]
    by_name = [tool for tool in hidden if tool.name in named.tools]
    ranked = hidden[len(by_name) :]
    wanted_again = [name for name in named.tools if name in visible]
    max_results = min(view.config.max_results, request.limit or view.config.max_results)
    places = max(max_results - len(by_name), 1)  # a query is answered beside any number of names

    budget = view.config.max_load_bytes
    if budget is None:
        return Selection(by_name + ranked[:places], [], visible, wanted_again)
    if ranking.is_group_listing:
        if len(ranked) <= max_results and _all_fit(view, ranked):
            again = _while_they_fit([], [tool for tool in found if tool.name in visible], budget)
            return Selection(hidden, [], visible, _with_unlocked(view, wanted_again, again))
        return Selection(by_name, ranked, visible, wanted_again)

    candidates = _candidates(request, view.tools(ranking.names), {*named.tools, *ranking.trusted})
    best = candidates[0] if candidates else None
    # A query that mentions a loaded tool, as in "refund it after find_order", is after another.
    if best and best.name in wanted_again and best.name in request.query:
        best = next((tool for tool in candidates if tool.name not in wanted_again), best)
    ranked_names = {tool.name for tool in ranked}
    best_first = [tool for tool in candidates if tool.name in ranked_names][:places]
    if best is None or best.name in visible:  # the agent has the best match already
        wanted_again = [*dict.fromkeys([*([best.name] if best else []), *wanted_again])]
        matches = by_name
    elif best.name in named.tools:
        matches = _while_they_fit(by_name, best_first[: max(max_results - len(by_name), 0)], budget)
    else:
        matches = _while_they_fit([*by_name, *best_first[:1]], best_first[1:], budget)
    if visible:  # the earlier result with their definitions may have left the model's context
        wanted_again = _with_unlocked(
            view, wanted_again, _while_they_fit([], [*candidates[:max_results]], budget)
        )
    loaded = {tool.name for tool in matches}
    related = _worth_listing(view, [tool for tool in ranked if tool.name not in loaded])
    if request.limit:
        related = related[: max(request.limit - len(matches), 0)]
    return Selection(matches, related, visible, wanted_again)


def search_result(
    view: View,
    request: Request,
    named: Named,
    ranking: Ranking,
    selection: Selection,
    unlocked: list[str],
    released: list[str],
    outages: list[str],
) -> SearchResult:
    """Build the result of a search, after its selection has been unlocked."""
    max_chars = view.config.description_max_chars
    visible_count, hidden_count = view.counts()
    shown = {tool.name for tool in (*selection.matches, *selection.related)}
    return SearchResult(
        query=request.query,
        matches=[
            _match(tool.name, tool.description, max_chars, tool.name in unlocked)
            for tool in selection.matches
        ],
        newly_unlocked=unlocked,
        already_loaded=named.unmanaged + [n for n in selection.visible if n not in released],
        unknown=named.unknown,
        visible_global_count=visible_count,
        hidden_global_count=hidden_count,
        released=released,
        left_out=[name for name in named.left_out if name not in shown and view.tool(name)],
        related=[*map(view.related, selection.related)],
        unmentioned=[*ranking.unmentioned],
        outages=outages,
        wanted_again=[*named.unmanaged, *selection.wanted_again],
        is_by_name=named.query_is_name or not request.query,
        is_preview=not request.unlock,
    )


@cached_per_tool
def declared_size(tool: Tool) -> int:
    """Return the size in bytes of a tool's definition, as compact JSON."""
    return len(tool.declaration().model_dump_json().encode())


def _candidates(request: Request, found: list[Tool], preferred: set[str]) -> Sequence[Tool]:
    """Return the tools that may load, best first, limited to any service that the query names."""
    candidates = of_named_services(request.query, found)
    is_first_preferred = bool(found) and found[0].name in preferred
    if is_first_preferred and candidates[0] is not found[0]:
        # A requested name or a boost of 1 or more outweighs a guess at the service.
        return [found[0], *candidates]
    return candidates


def _while_they_fit(by_name: list[Tool], best_first: list[Tool], budget: int) -> list[Tool]:
    """Return `by_name` plus as many of `best_first` as fit. The first tool may exceed `budget`."""
    loaded = by_name.copy()
    budget -= sum(map(declared_size, by_name))
    for tool in best_first:
        budget -= declared_size(tool)
        if loaded and budget < 0:
            break
        loaded.append(tool)
    return loaded


def _with_unlocked(view: View, names: list[str], tools: list[Tool]) -> list[str]:
    """Return `names` plus the names of the `tools` that the agent has unlocked."""
    unlocked = [tool.name for tool in tools if tool.name in view.allow_list.unlocks]
    return [*dict.fromkeys([*names, *unlocked])]


def _worth_listing(view: View, tools: list[Tool]) -> list[Tool]:
    first, rest = tools[:_MAX_RELATED_IN_CATALOG], tools[_MAX_RELATED_IN_CATALOG:]
    return first + view.not_named_in_catalog(rest)


@lru_cache(maxsize=2048)  # uncached, this would take a sixth of a search's time
def _match(name: str, description: str, max_chars: int, unlocked: bool) -> Match:
    extra = len(description) - max_chars
    if extra > 0:
        description = f"{description[:max_chars]}… (+{extra} chars)"
    return Match(name=name, description=description, enabled=unlocked, newly_unlocked=unlocked)
