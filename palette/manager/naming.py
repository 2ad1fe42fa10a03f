"""The first step of a search: the tools that a request asks for by name."""

import re
from itertools import chain
from typing import NamedTuple

from palette.manager.request import MAX_NAMES, Request
from palette.manager.view import View
from palette.runtime import MAX_NAME_CHARS

_TOKENS = re.compile(r"\w(?:[\w.-]*\w)?").findall
_LOOKS_LIKE_IDENTIFIER = re.compile(r"[_.-]|[a-z][A-Z]").search


class Named(NamedTuple):
    """The tools that a request names, in `names` or in its query."""

    tools: list[str]
    """They come before any ranked tool, and load whatever their size."""
    unmanaged: list[str]
    """Local and exempt tools, which the agent has anyway."""
    unknown: list[str]
    left_out: list[str]
    """Further tools of a name that fits more than `max_results`."""
    query_is_name: bool
    needs_ranking: bool


def find_named(view: View, request: Request) -> Named:
    query = request.query
    names = [*dict.fromkeys(part for name in request.names for part in _names_in(view, name))]
    is_one_word = len(query.split()) == 1
    # "list issues" is a query even if a tool is called `list_issues`, but `listIssues` is a name.
    whole = view.meant_by(query) if is_one_word else view.matching(query, view.tool)
    identifiers = _identifiers_in(query)
    unmanaged = [*filter(view.has_unmanaged, dict.fromkeys([*names, query, *identifiers]))]
    asked = {name: view.meant_by(name) for name in names if name not in unmanaged}

    tools: dict[str, None] = {}
    left_out: list[str] = []
    # In a sentence, only an exact name counts: "car-rental" does not mean the tool `car_rental`.
    mentioned = [view.matching(each, view.tool) for each in identifiers]
    for meant in chain(asked.values(), [whole], mentioned):
        surplus = [name for name in meant if not view.is_visible(name)][view.config.max_results :]
        tools.update((name, None) for name in meant if name not in surplus)
        left_out += surplus

    # A plain word such as "search" may be a tool's short name by chance, so it is ranked too.
    is_full_name = query in unmanaged or query.casefold() in map(str.casefold, whole)
    is_lookup = is_full_name or bool(whole and _LOOKS_LIKE_IDENTIFIER(query))
    return Named(
        tools=[*tools],
        unmanaged=unmanaged,
        unknown=[name[:MAX_NAME_CHARS] for name, meant in asked.items() if not meant],
        left_out=[name for name in dict.fromkeys(left_out) if name not in tools][:MAX_NAMES],
        query_is_name=is_lookup or bool(whole),
        needs_ranking=bool(query) and not is_lookup,
    )


def _names_in(view: View, entry: str) -> list[str]:
    """Return the names in one entry of `names`. A model may copy a stretch of the catalog."""
    parts = entry.split(maxsplit=MAX_NAMES)
    is_several = len(parts) > 1 and not view.meant_by(entry) and all(map(view.meant_by, parts))
    return parts if is_several else [entry.strip()]


def _identifiers_in(query: str) -> list[str]:
    if not _LOOKS_LIKE_IDENTIFIER(query):
        return []
    return [token for token in _TOKENS(query) if _LOOKS_LIKE_IDENTIFIER(token)]
