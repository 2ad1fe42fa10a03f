"""What a search asks for, in the forms that models write."""

import re
from collections.abc import Sequence
from typing import NamedTuple

MAX_NAMES = 256

_HAS_WORD = re.compile(r"[^\W_]").search
_SELECT = re.compile(r"\s*select:", re.IGNORECASE).match
_LISTED = re.compile(r"[^\s,]+").findall
_REQUIRED = re.compile(r"(?<!\S)\+([^\W\d](?:[\w.-]*\w)?)").findall


class BadRequest(ValueError):
    """The search cannot be made as it was asked."""


class Request(NamedTuple):
    query: str
    names: Sequence[str]
    unlock: bool
    is_select: bool

    @classmethod
    def of(cls, query: str, names: Sequence[str], unlock: bool) -> "Request":
        if listed := selected(query):
            return cls("", [*listed, *names], unlock, is_select=True)
        return cls(query.strip(), names, unlock, is_select=False)

    def check(self, max_query_chars: int) -> None:
        if len(self.query) > max_query_chars:
            raise BadRequest(f"The query is over {max_query_chars} characters. Use a few keywords.")
        if not _HAS_WORD(self.query) and (self.query or not self.names):
            raise BadRequest("Give `query`, a few words on what the tool does, or exact `names`.")
        if len(self.names) > MAX_NAMES:
            raise BadRequest(f"`names` has over {MAX_NAMES} entries. Ask for those you need now.")

    def required(self) -> list[str]:
        """Return the words that have a plus in front, as in `+slack send`."""
        return _REQUIRED(self.query.casefold()) if "+" in self.query else []


def selected(query: str) -> list[str]:
    """Return the names in a query of the form `select:a,b`."""
    start = _SELECT(query)
    return _LISTED(query, start.end()) if start else []
