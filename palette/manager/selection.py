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
        self._unknown: list[str] = []
        self._outside: list[str] = []
        asked: list[str] = []
        for name in dict.fromkeys(name.strip() for name in request.names):
            if view.is_outside(name):
                self._outside.append(name)
            elif found := view.resolve(name):
                asked += found
            else:
                self._unknown.append(name[:MAX_NAME_CHARS])
        whole = view.resolve(request.query)
        tokens = _TOKENS(request.query) if _LOOKS_LIKE_IDENTIFIER(request.query) else ()
        identifiers = filter(_LOOKS_LIKE_IDENTIFIER, tokens)
        self._named = [*dict.fromkeys(chain(asked, whole, *map(view.resolve, identifiers)))]
        # One full name asks for that tool, not for its look-alikes.
        exact = [name for name in whole if name.casefold() == request.query.casefold()]
        self._only = {*asked, *exact} if exact else None
        self._candidates = self._named

    def rank(self, view: View) -> None:
        if self._request.query:
            ranked = view.catalogue.index.rank(self._request.query, view.permits)
            self._candidates = self._pick(view, chain(self._named, ranked))

    def settle(self, view: View) -> list[str]:
        """Fix the matches, and return those to unlock."""
        self._pick(view, self._candidates)
        if not self._request.unlock:
            return []
        return [name for name in self.hidden if self._only is None or name in self._only]

    def result(self, view: View, unlocked: list[str], released: list[str]) -> SearchResult:
        tools, limit = view.catalogue.tools, view.catalogue.config.description_max_chars
        matches = [_match(n, tools[n].description, limit, n in unlocked) for n in self.hidden]
        visible, hidden = view.counts()
        unplaced = [name for name in self._named if name not in self.hidden and view.permits(name)]
        return SearchResult(
            query=self._request.query,
            matches=matches,
            newly_unlocked=unlocked,
            already_loaded=self._outside + self.loaded,
            unknown=self._unknown,
            visible_global_count=visible,
            hidden_global_count=hidden,
            released=released,
            left_out=[name for name in unplaced if name not in self.loaded][:MAX_NAMES],
        )

    def _pick(self, view: View, names: Iterable[str]) -> list[str]:
        """Read `names` until the places for hidden tools are full. Loaded ones take no place."""
        self.hidden: list[str] = []
        self.loaded = [name for name in self._named if view.permits(name) and view.has(name)]
        seen, places = set(self.loaded), view.catalogue.config.max_results
        picked = []
        for name in names:
            if name not in seen and view.permits(name):
                seen.add(name)
                picked.append(name)
                if not view.has(name):
                    self.hidden.append(name)
                    if len(self.hidden) == places:
                        break
                elif len(self.loaded) < _MAX_ALREADY_LOADED:
                    self.loaded.append(name)
        return picked


@lru_cache(maxsize=2048)  # making them would take a sixth of a search
def _match(name: str, description: str, limit: int, unlocked: bool) -> Match:
    if (extra := len(description) - limit) > 0:
        description = f"{description[:limit]}… (+{extra} chars)"
    return Match(name=name, description=description, enabled=unlocked, newly_unlocked=unlocked)
