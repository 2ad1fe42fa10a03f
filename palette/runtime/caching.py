"""Keeps what was worked out from a tool for as long as that tool exists."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from palette.runtime.tool import Tool

T = TypeVar("T")


def cached_per_tool(function: Callable[[Tool], T]) -> Callable[[Tool], T]:
    """Call `function` once for each tool. Its result must not refer to the tool."""
    results: dict[int, T] = {}  # a Tool holds dicts, and so cannot be a key itself

    @wraps(function)
    def cached(tool: Tool) -> T:
        if id(tool) not in results:
            results.setdefault(id(tool), function(tool))  # another thread may have been first
            weakref.finalize(tool, results.pop, id(tool), None)
        return results[id(tool)]

    return cached
