"""Matches the inexact tool names that models write to registered names.

Models change case and separators, drop or add prefixes, and make typos.
"""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple, Self

import regex

from palette.runtime.patterns import Patterns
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


@lru_cache(maxsize=32_768)
def group_spellings(name: str, group: str | None) -> frozenset[str]:
    """Return the `normalized` names of a tool's group, and of its server if it has one."""
    server, _ = split_name(name)
    forms = (group or "", *((server, f"mcp__{server}") if server else ()))
    return frozenset(map(normalized, forms)) - {""}


class LoosePatterns(NamedTuple):
    """`*` patterns that ignore case, and match a tool with or without its server or group.

    Separators still count, or else `read_*` would match `readme`.
    """

    plain: Patterns
    qualified: Patterns
    """The patterns that name a group, as in `crm.*`."""

    @classmethod
    def of(cls, patterns: Iterable[str]) -> Self:
        folded = [_folded(without_namespace(pattern)) for pattern in patterns]
        return cls(Patterns(folded), Patterns(each for each in folded if "." in each))

    def match(self, name: str, group: str | None) -> bool:
        if not self.plain.entries:
            return False
        server, short = split_name(name)
        if _folded(name) in self.plain or _folded(short) in self.plain:
            return True
        groups = filter(None, (group or server or UNGROUPED, server))
        return any(_folded(f"{each}.{short}") in self.qualified for each in groups)


def _folded(text: str) -> str:
    return text.casefold().replace("-", "_").replace("/", ".").replace(":", ".")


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
