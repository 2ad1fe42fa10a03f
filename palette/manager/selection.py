"""Which tools one search picks."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from palette.manager.results import Match, SearchResult
from palette.manager.view import View
from palette.runtime import MAX_NAME_CHARS

MAX_NAMES = 256
_MAX_ALREADY_LOADED = 64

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
    """Begins under the runtime's lock, ranks outside it, and is settled under it again."""

    def __init__(self, view: View, request: Request) -> None:
        self._request = request
        self._engine = view.index.pool.engine
        self._unknown: list[str] = []
        query, names = request.query, [name.strip() for name in request.names]
        asked: list[str] = []
        for name in dict.fromkeys(names):
            if not view.is_at_hand(name):
                asked += (found := view.matching(name, view.findable))
                if not found:
                    self._unknown.append(name[:MAX_NAME_CHARS])
        tokens = _TOKENS(query) if _LOOKS_LIKE_IDENTIFIER(query) else ()
        mentions = [query, *filter(_LOOKS_LIKE_IDENTIFIER, tokens)]
        self._local_or_exempt = [*filter(view.is_at_hand, dict.fromkeys([*names, *mentions]))]
        whole, *mentioned = [view.matching(each, view.findable) for each in mentions]
        self.named = [*dict.fromkeys(chain(asked, whole, *mentioned))]
        self._indexes = [scope.search.open() for scope in view.scopes] if query else []
        # One full name asks for that tool, not for its look-alikes.
        exact = [name for name in whole if name.casefold() == query.casefold()]
        self._unlock_only = {*asked, *exact} if exact or query in self._local_or_exempt else None
        self._candidates = self.named
        self.hidden: list[str] = []
        self.loaded: list[str] = []

    def rank(self, view: View) -> None:
        if self._request.query:
            # A scope and one above it may hold the same definitions, and so share an index.
            indexes = [each.current() for each in dict.fromkeys(self._indexes)]
            ranked = self._engine.rank(indexes, self._request.query, view.findable)
            hidden, loaded = self._pick(view, ranked)
            self._candidates = [*loaded, *hidden]

    def settle(self, view: View) -> list[str]:
        """Fix the matches, and return those to unlock."""
        self.hidden, self.loaded = self._pick(view, self._candidates)
        if not self._request.unlock:
            return []
        return [n for n in self.hidden if self._unlock_only is None or n in self._unlock_only]

    def result(self, view: View, unlocked: list[str], released: list[str]) -> SearchResult:
        limit = view.index.config.description_max_chars
        tools = filter(None, map(view.tool, self.hidden))
        visible, hidden = view.counts()
        placed = {*self.hidden, *self.loaded}
        return SearchResult(
            query=self._request.query,
            matches=[_match(t.name, t.description, limit, t.name in unlocked) for t in tools],
            newly_unlocked=unlocked,
            already_loaded=self._local_or_exempt + [n for n in self.loaded if n not in released],
            unknown=self._unknown,
            visible_global_count=visible,
            hidden_global_count=hidden,
            released=released,
            left_out=[n for n in self.named if n not in placed and view.findable(n)][:MAX_NAMES],
        )

    def _pick(self, view: View, ranked: Iterable[str]) -> tuple[list[str], list[str]]:
        """The hidden and the loaded tools, up to where the places for hidden ones are full."""
        hidden: list[str] = []
        loaded = [name for name in self.named if view.findable(name) and view.has(name)]
        seen, places = set(loaded), view.index.config.max_results
        for name in chain(self.named, ranked):
            if name not in seen and view.findable(name):
                seen.add(name)
                if not view.has(name):
                    hidden.append(name)
                    if len(hidden) == places:
                        break
                elif len(loaded) < _MAX_ALREADY_LOADED:
                    loaded.append(name)
        return hidden, loaded


@lru_cache(maxsize=2048)  # making them would take a sixth of a search
def _match(name: str, description: str, limit: int, unlocked: bool) -> Match:
    if (extra := len(description) - limit) > 0:
        description = f"{description[:limit]}… (+{extra} chars)"
    return Match(name=name, description=description, enabled=unlocked, newly_unlocked=unlocked)
