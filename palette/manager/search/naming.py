"""The first step of a search: the tools that a request asks for by name."""

import re
from itertools import chain
from typing import NamedTuple

from palette.manager.search.request import MAX_NAMES, Request
from palette.manager.view import View
from palette.runtime import MAX_NAME_CHARS

_TOKENS = re.compile(r"\w(?:[\w.-]*\w)?").findall
_LOOKS_LIKE_IDENTIFIER = re.compile(r"[_.-]|[a-z][A-Z]").search


class Named(NamedTuple):
    """The tools that a request names, in `names` or in its query."""

    tools: list[str]
    """The named tools. They come before any ranked tool, and load regardless of their size."""
    unmanaged: list[str]
    """Named tools that are local or exempt, and so are never hidden."""
    unknown: list[str]
    groups: list[list[str]]
    """The tools of each group or pattern that the request names."""
    left_out: list[str]
    """The surplus when one name matches more than `max_results` hidden tools."""
    query_is_name: bool
    needs_ranking: bool


def find_named(view: View, request: Request) -> Named:
    """Look up the request's `names`, the query as a whole, and the identifiers in the query."""
    query = request.query
    names = [*dict.fromkeys(part for name in request.names for part in _names_in(view, name))]
    is_one_word = len(query.split()) == 1
    is_pattern = is_one_word and "*" in query and bool(view.fitting(query))
    names += [query] * is_pattern
    # "list issues" is a query even if a tool is called `list_issues`, but `listIssues` is a name.
    named_by_query = view.meant_by(query) if is_one_word else view.matching(query, view.tool)
    identifiers = _identifiers_in(query)
    unmanaged = [*filter(view.has_unmanaged, dict.fromkeys([*names, query, *identifiers]))]
    asked = {name: view.meant_by(name) for name in names if name not in unmanaged}
    groups = {
        name: view.fitting(name) if "*" in name else view.group(name)
        for name, meant in asked.items()
        if not meant
    }

    tools: dict[str, None] = {}
    left_out: list[str] = []
    # In a sentence, only an exact name counts: "car-rental" does not mean the tool `car_rental`.
    mentioned = [view.matching(each, view.tool) for each in identifiers]
    for meant in chain(asked.values(), [named_by_query], mentioned):
        hidden = [name for name in meant if not view.is_visible(name)]
        surplus = hidden[view.config.max_results :]
        tools.update((name, None) for name in meant if name not in surplus)
        left_out += surplus

    # A plain word such as "search" may be a tool's short name by chance, so it is ranked too.
    is_full_name = query in unmanaged or query.casefold() in map(str.casefold, named_by_query)
    is_lookup = is_full_name or is_pattern or bool(named_by_query and _LOOKS_LIKE_IDENTIFIER(query))
    return Named(
        tools=[*tools],
        unmanaged=unmanaged,
        unknown=[name[:MAX_NAME_CHARS] for name, members in groups.items() if not members],
        groups=[*filter(None, groups.values())],
        left_out=[name for name in dict.fromkeys(left_out) if name not in tools][:MAX_NAMES],
        query_is_name=is_lookup or bool(named_by_query),
        needs_ranking=bool(query) and not is_lookup,
    )


def _names_in(view: View, entry: str) -> list[str]:
    """Return the names in one entry of `names`. A model may copy several from a catalog line."""
    parts = entry.split(maxsplit=MAX_NAMES)
    is_several = len(parts) > 1 and not view.meant_by(entry) and all(map(view.meant_by, parts))
    return parts if is_several else [entry.strip()]


def _identifiers_in(query: str) -> list[str]:
    if not _LOOKS_LIKE_IDENTIFIER(query):
        return []
    return [token for token in _TOKENS(query) if _LOOKS_LIKE_IDENTIFIER(token)]
