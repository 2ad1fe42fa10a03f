"""Matches the inexact tool names that models write to registered names.

Models change case and separators, drop or add prefixes, and make typos.
"""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache

import regex

from palette.runtime.tool import MAX_NAME_CHARS, Tool, split_name

UNGROUPED = "other"
"""The group name that the model sees for tools without a group."""

_SEPARATORS = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
# OpenAI and Gemini show their models the tools inside these namespaces.
_PROVIDER_NAMESPACE = re.compile(r"\A\W*(?:functions|default_api)[.:]")


def normalized(name: str) -> str:
    """Return a name without case and separators, so that `getUser` equals `get-user`."""
    return _SEPARATORS.sub("", name).casefold()


@lru_cache(maxsize=32_768)  # each run of a framework registers the same names again
def spellings(name: str, group: str | None) -> frozenset[str]:
    """Return a tool's `normalized` names: full, short, and short after its server or group."""
    server, short = split_name(name)
    forms = (name, short, f"{server or ''}{short}", f"{group or UNGROUPED}{short}")
    return frozenset(map(normalized, forms)) - {""}


def without_namespace(name: str) -> str:
    """Strip a provider's namespace, such as `functions.`, from the start of a name."""
    return _PROVIDER_NAMESPACE.sub("", name)


def similar_names(wrong: str, tools: Iterable[Tool]) -> list[str]:
    """Return the names that differ by a prefix, case, separators or a typo, closest first."""
    names_by_spelling: dict[str, list[str]] = {}
    for tool in tools:
        for spelling in spellings(tool.name, tool.group):
            names_by_spelling.setdefault(spelling, []).append(tool.name)
    # A model's special token, such as `<|channel|>`, may leak into the name.
    typed = without_namespace(wrong[:MAX_NAME_CHARS].partition("<|")[0])
    whole, last_part = normalized(typed), normalized(re.split(r"__|[./:]", typed)[-1])
    # Comparing with every name is slow, so only names with the same start are compared.
    same_start = [spelling for spelling in names_by_spelling if spelling[:2] == whole[:2]]
    typos = get_close_matches(whole, same_start, n=10, cutoff=0.88)
    found = [
        name for each in (whole, last_part, *typos) for name in names_by_spelling.get(each, ())
    ]
    return [name for name in dict.fromkeys(found) if name != wrong]
