"""The services that a query names. A service is a group, such as an MCP server."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

from palette.runtime import Tool

_WORDS = re.compile(r"[^\W_]+").findall


def requiring(words: Sequence[str], groups: Collection[str]) -> Callable[[Tool], bool]:
    """Return a test for a query's `+` words. Each is a service, or else a part of a tool's name."""
    services = {_spaced(group) for group in groups} & {*map(_spaced, words)}
    parts = [word for word in words if _spaced(word) not in services]

    def fits(tool: Tool) -> bool:
        if services and _spaced(tool.group or "") not in services:
            return False
        return all(part in f"{tool.group or ''} {tool.name}".casefold() for part in parts)

    return fits


def of_named_services(query: str, tools: Sequence[Tool]) -> Sequence[Tool]:
    """Keep to the services that the query names, if these tools have any.

    A service may be called by an ordinary word, such as `time`. The sign of that is that the best
    tool uses the word too, though it is of another service. Then all tools stay.
    """
    text = _spaced(query)
    named = {group for group in {tool.group for tool in tools} if group and _spaced(group) in text}
    if named and tools[0].group not in named:
        best = _spaced(f"{tools[0].name} {tools[0].description} {tools[0].parameters}")
        named = {group for group in named if _spaced(group) not in best}
    return [tool for tool in tools if tool.group in named] if named else tools


@lru_cache(maxsize=512)
def _spaced(text: str) -> str:
    return f" {' '.join(_WORDS(text.casefold()))} "
