"""Which tools one search picks."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from pydantic_core import to_json

from palette.manager.results import Match, Related, SearchResult
from palette.manager.view import View
from palette.runtime import MAX_NAME_CHARS, Tool

MAX_NAMES = 256
_MAX_ALREADY_LOADED = 64
_TWO_TIER_PLACES = 22
_MAX_GROUP_LISTING = 200

_HAS_WORD = re.compile(r"[^\W_]").search
_TOKENS = re.compile(r"\w(?:[\w.-]*\w)?").findall
_LOOKS_LIKE_IDENTIFIER = re.compile(r"[_.-]|[a-z][A-Z]").search


class BadRequest(ValueError):
    """The search cannot be made as it was asked."""


@dataclass(frozen=True, slots=True)
class Request:
    query: str
    names: Sequence[str]
    unlock: bool

    def check(self, max_query_chars: int) -> None:
        if len(self.query) > max_query_chars:
            raise BadRequest(f"The query is over {max_query_chars} characters. Use a few keywords.")
        if not _HAS_WORD(self.query) and (self.query or not self.names):
            raise BadRequest("Give `query`, a few words on what the tool does, or exact `names`.")
        if len(self.names) > MAX_NAMES:
            raise BadRequest(f"`names` has over {MAX_NAMES} entries. Ask for those you need now.")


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

        self._places, self._group = self._config.max_results, []
        if self._config.max_load_bytes:
            self._places = max(self._places, _TWO_TIER_PLACES)
            if group := view.group(query):
                self._group, self._places = group, _MAX_GROUP_LISTING
                self._unlock_only = set(self.named)
        self._engine = view.index.pool.engine
        ranks = query and not self._group
        self._indexes = [scope.search.open() for scope in view.scopes] if ranks else []
        self._allowed = view.allowed()
        self._hidden: list[Tool] = []
        self._related: list[Tool] = []
        self._unmentioned: list[str] = []
        self.visible: list[str] = []

    def rank(self, view: View) -> None:
        ranked: Iterable[str] = self._group
        if self._indexes:
            # A scope and one above it may hold the same definitions, and so share an index.
            indexes = [each.current() for each in dict.fromkeys(self._indexes)]
            query = self._request.query
            ranked = self._engine.rank(indexes, query, self._allowed)
            self._unmentioned = self._engine.unmentioned(indexes, query, self._allowed)
        self._pick(view, ranked)

    def check_again(self, view: View) -> None:
        """Drop what the agent has lost since the ranking, and note what it has gained."""
        self._pick(view, [*self.visible, *(tool.name for tool in self._hidden)])

    def choose_unlocks(self) -> list[str]:
        """Split the picks into matches and related tools, and return the names to unlock."""
        only = self._unlock_only
        wanted = [tool for tool in self._hidden if only is None or tool.name in only]
        if budget := self._config.max_load_bytes:
            wanted = within_budget(wanted, budget, always=self.named)[: self._config.max_results]
            self._related = [tool for tool in self._hidden if not any(tool is w for w in wanted)]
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
            related=[Related(name=t.name, description=view.summary(t)) for t in self._related],
            unmentioned=self._unmentioned,
        )

    def _pick(self, view: View, ranked: Iterable[str]) -> None:
        """Sort names into hidden and visible, until the places for hidden ones are full."""
        hidden: list[Tool] = []
        visible = [name for name in self.named if view.tool(name) and view.has(name)]
        seen = set(visible)
        for name in chain(self.named, ranked):
            if name not in seen and (tool := view.tool(name)):
                seen.add(name)
                if not view.has(name):
                    hidden.append(tool)
                    if len(hidden) == self._places:
                        break
                elif len(visible) < _MAX_ALREADY_LOADED:
                    visible.append(name)
        self._hidden, self.visible = hidden, visible


def within_budget(tools: Sequence[Tool], budget: int, always: Collection[str]) -> list[Tool]:
    """Return the first tool, those in `always`, and more while their definitions fit `budget`."""
    for at, tool in enumerate(tools):
        definition = {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
        }
        budget -= len(to_json(definition))
        if at and budget < 0 and tool.name not in always:
            return [*tools[:at], *(later for later in tools[at:] if later.name in always)]
    return [*tools]


@lru_cache(maxsize=2048)  # making them would take a sixth of a search
def _match(name: str, description: str, limit: int, unlocked: bool) -> Match:
    if (extra := len(description) - limit) > 0:
        description = f"{description[:limit]}… (+{extra} chars)"
    return Match(name=name, description=description, enabled=unlocked, newly_unlocked=unlocked)
