"""Which tools one search picks."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import chain

from palette.manager.request import MAX_NAMES, Request
from palette.manager.results import Match, SearchResult
from palette.manager.services import of_named_services, requiring
from palette.manager.view import View
from palette.runtime import MAX_NAME_CHARS, Tool, cached_per_tool
from palette.search import Allowed, boosted

_MAX_ALREADY_LOADED = 64
_TWO_TIER_PLACES = 30
_MAX_GROUP_LISTING = 200

_TOKENS = re.compile(r"\w(?:[\w.-]*\w)?").findall
_LOOKS_LIKE_IDENTIFIER = re.compile(r"[_.-]|[a-z][A-Z]").search


class Selection:
    """One search. It starts under the runtime's lock, ranks outside it, and ends under it again.

    Attributes:
        named: The tools that the request names, which come before the ranked ones.
        visible: The picked tools that the agent has already.
    """

    def __init__(self, view: View, request: Request) -> None:
        self._request, self._config = request, view.index.config
        query, names = request.query, [name.strip() for name in request.names]
        self._unknown: list[str] = []
        asked: list[str] = []
        for name in dict.fromkeys(names):
            if not view.has_unmanaged(name):
                asked += (found := view.matching(name, view.tool))
                if not found:
                    self._unknown.append(name[:MAX_NAME_CHARS])
        tokens = _TOKENS(query) if _LOOKS_LIKE_IDENTIFIER(query) else ()
        mentions = [query, *filter(_LOOKS_LIKE_IDENTIFIER, tokens)]
        self._unmanaged = [*filter(view.has_unmanaged, dict.fromkeys([*names, *mentions]))]
        whole, *mentioned = [view.matching(each, view.tool) for each in mentions]
        self.named = [*dict.fromkeys(chain(asked, whole, *mentioned))]
        # One full name asks for that tool, not for its look-alikes.
        exact = [name for name in whole if name.casefold() == query.casefold()]
        self._unlock_only = {*asked, *exact} if exact or query in self._unmanaged else None
        self.is_by_name = not query or self._unlock_only is not None or bool(whole)

        self._most = MAX_NAMES if request.is_select else self._config.max_results
        self._places, self._group = self._most, []
        if self._config.max_load_bytes:
            self._places = max(self._places, _TWO_TIER_PLACES)
            if group := view.group(query.removeprefix("+")):
                self._group, self._places = group, _MAX_GROUP_LISTING
        self._engine = view.index.pool.engine
        ranks = query and not self._group
        self._indexes = [scope.search.open() for scope in view.scopes] if ranks else []
        self._allowed = view.allowed()
        if required := request.required():
            self._allowed = _narrowed(self._allowed, view, requiring(required, view.labels()))
        self._hidden: list[Tool] = []
        self._related: list[Tool] = []
        self._unmentioned: list[str] = []
        self._picks: list[Tool] = []
        self._boosted: set[str] = set()
        self._again: list[str] = []
        self.visible: list[str] = []

    def rank(self, view: View, boosts: Mapping[str, float]) -> None:
        ranked: Iterable[str] = self._group
        if self._indexes:
            # A scope and one above it may hold the same definitions, and so share an index.
            indexes = [each.current() for each in dict.fromkeys(self._indexes)]
            query, allowed = self._request.query, self._allowed
            boosts = {name: boost for name, boost in boosts.items() if allowed.check(name)}
            self._boosted = {name for name, boost in boosts.items() if boost >= 1}
            ranked = boosted(self._engine.rank(indexes, query, allowed), boosts)
            self._unmentioned = self._engine.unmentioned(indexes, query, allowed)
        self._pick(view, ranked)

    def check_again(self, view: View) -> None:
        """Drop what the agent has lost since the ranking, and note what it has gained."""
        self._pick(view, [tool.name for tool in self._picks])

    def choose_unlocks(self) -> list[str]:
        """Split the picks into matches and related tools, and return the names to unlock."""
        only = self._unlock_only
        wanted = [tool for tool in self._hidden if only is None or tool.name in only]
        if budget := self._config.max_load_bytes:
            wanted = self._first_tier(wanted, budget)[: self._most]
            names = {tool.name for tool in wanted}
            self._related = [tool for tool in self._hidden if tool.name not in names]
            self._hidden = wanted
        return [tool.name for tool in wanted] if self._request.unlock else []

    def result(self, view: View, unlocked: list[str], released: list[str]) -> SearchResult:
        limit = self._config.description_max_chars
        visible, hidden = view.counts()
        placed = {*self.visible, *(tool.name for tool in self._hidden)} if self.named else ()
        return SearchResult(
            query=self._request.query,
            matches=[
                _match(t.name, t.description, limit, t.name in unlocked) for t in self._hidden
            ],
            newly_unlocked=unlocked,
            already_loaded=self._unmanaged + [n for n in self.visible if n not in released],
            unknown=self._unknown,
            visible_global_count=visible,
            hidden_global_count=hidden,
            released=released,
            left_out=[n for n in self.named if n not in placed and view.tool(n)][:MAX_NAMES],
            related=view.related(self._related),
            wanted_again=[*self._unmanaged, *self._again],
            is_by_name=self.is_by_name,
            is_preview=not self._request.unlock,
            unmentioned=self._unmentioned,
        )

    def _pick(self, view: View, ranked: Iterable[str]) -> None:
        """Sort names into hidden and visible, until the places for hidden ones are full."""
        picks: dict[str, Tool] = {}
        hidden: list[Tool] = []
        visible = [name for name in self.named if view.tool(name) and view.has(name)]
        unlocks, defers = view.allow_list.unlocks, view.index.defers
        for name in chain(self.named, ranked):
            if name not in picks and (tool := view.tool(name)):
                picks[name] = tool
                if name not in unlocks and defers(name):
                    hidden.append(tool)
                    if len(hidden) == self._places:
                        break
                elif name not in self.named and len(visible) < _MAX_ALREADY_LOADED:
                    visible.append(name)
        self._picks, self._hidden, self.visible = [*picks.values()], hidden, visible
        self._again = [name for name in self.named if name in visible]

    def _first_tier(self, wanted: list[Tool], budget: int) -> list[Tool]:
        """Return the named tools, and then the best others while their definitions fit."""
        named = [tool for tool in wanted if tool.name in self.named]
        if self._group:  # its order says nothing, so it is loaded whole or not at all
            return wanted if sum(map(declared_size, wanted)) <= budget else named
        best = [*of_named_services(self._request.query, self._picks)]
        if best and self._picks[0].name in (*self.named, *self._boosted):
            best.insert(0, self._picks[0])  # that outweighs a guess at the service
        if best and best[0].name in self.visible:
            self._again = [*dict.fromkeys([best[0].name, *self._again])]
            return named
        loaded, budget = named, budget - sum(map(declared_size, named))
        others = {tool.name for tool in wanted} - {*self.named}
        for tool in best:
            if tool.name in others:
                others.remove(tool.name)  # the first may stand twice
                budget -= declared_size(tool)
                if loaded and budget < 0:
                    break
                loaded.append(tool)
        return loaded


@cached_per_tool
def declared_size(tool: Tool) -> int:
    """Return the bytes of a tool's definition, as compact JSON."""
    return len(tool.declaration().model_dump_json().encode())


def _narrowed(allowed: Allowed, view: View, fits: Callable[[Tool], bool]) -> Allowed:
    return allowed._replace(check=lambda name: bool((tool := view.tool(name)) and fits(tool)))


@lru_cache(maxsize=2048)  # making them would take a sixth of a search
def _match(name: str, description: str, limit: int, unlocked: bool) -> Match:
    if (extra := len(description) - limit) > 0:
        description = f"{description[:limit]}… (+{extra} chars)"
    return Match(name=name, description=description, enabled=unlocked, newly_unlocked=unlocked)
