"""Narrows a search to the services that a query names.

A service is a group, such as an MCP server. `+slack send` requires the service, while `slack send`
only prefers it when choosing which tools to load.
"""

import re
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

from palette.runtime import Tool

_WORDS = re.compile(r"[^\W_]+").findall


def requiring(words: Sequence[str], groups: Collection[str]) -> Callable[[Tool], bool]:
    """Return a test of whether a tool fits a query's `+` words.

    If any words name services, the tool must belong to one of them. Every other word must occur in
    the tool's group or name.
    """
    services = {_spaced(group) for group in groups} & {*map(_spaced, words)}
    parts = [word for word in words if _spaced(word) not in services]

    def fits(tool: Tool) -> bool:
        if services and _spaced(tool.group or "") not in services:
            return False
        return all(part in f"{tool.group or ''} {tool.name}".casefold() for part in parts)

    return fits


def of_named_services(query: str, tools: Sequence[Tool]) -> Sequence[Tool]:
    """Return the tools of the services that the query names, or all `tools` if it names none.

    `tools` is ordered best first. A service's name may be an ordinary word, as in "time of a
    commit". So a name is ignored if the best tool belongs to another service and uses that word in
    its own text.
    """
    text = _spaced(query)
    named = {group for group in {tool.group for tool in tools} if group and _spaced(group) in text}
    if named and tools[0].group not in named:
        best = _spaced(f"{tools[0].name} {tools[0].description} {tools[0].parameters}")
        named = {group for group in named if _spaced(group) not in best}
    return [tool for tool in tools if tool.group in named] if named else tools


@lru_cache(maxsize=512)
def _spaced(text: str) -> str:
    """Return the lower-case words with a space around each, so that `in` matches whole words."""
    return f" {' '.join(_WORDS(text.casefold()))} "
