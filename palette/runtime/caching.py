"""Caches a value computed from a tool until the tool is garbage-collected."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from palette.runtime.tool import Tool

T = TypeVar("T")


def cached_per_tool(function: Callable[[Tool], T]) -> Callable[[Tool], T]:
    """Cache the result of `function` for each tool.

    The result must not refer to the tool, or the tool would never be garbage-collected.
    """
    results: dict[int, T] = {}  # keyed by id, as a Tool contains dicts and is not hashable

    @wraps(function)
    def cached(tool: Tool) -> T:
        if id(tool) not in results:
            results.setdefault(id(tool), function(tool))  # another thread may have been first
            weakref.finalize(tool, results.pop, id(tool), None)
        return results[id(tool)]

    return cached
