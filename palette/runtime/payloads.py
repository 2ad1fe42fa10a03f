"""Converts a call's arguments and a handler's return value to JSON, within size limits.

A handler may return an endless generator, or a small structure that expands enormously as JSON.
So a result is measured while it is copied, and refused as soon as it exceeds a limit.
"""

import gc
from collections.abc import AsyncIterator, Iterator, Mapping, MappingView
from contextlib import contextmanager, nullcontext
from itertools import chain, compress, repeat
from operator import is_
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from palette.runtime.encoding import encodable
from palette.runtime.result import (
    ErrorCode,
    ImageContent,
    TextContent,
    ToolError,
    ToolResult,
)

MAX_ARGUMENT_BYTES = 50_000_000
MAX_RESULT_CHARS = 100_000_000
MAX_RESULT_ITEMS = 1_000_000
"""The limit on the items that all the iterators in one result yield together."""

_ITEM_CHARS = 8
"""The size charged for every value, in addition to the characters of its text."""
_COLLECTIONS = (list, tuple, set, frozenset, MappingView)
_PLAIN_TYPES = {str, int, float, bool, type(None), list, dict}
_MAX_PLAIN_DEPTH = 32


def json_object(arguments: object) -> dict[str, Any]:
    """Copy arguments, so that a handler cannot change the conversation that they came from.

    Raises:
        ValueError: They are not a JSON object, or are too large.
    """
    if arguments is None:
        return {}
    if not isinstance(arguments, Mapping):
        raise ValueError(f"they must be a JSON object (a dict), not a {type(arguments).__name__}")
    if len(text := to_json(dict(arguments))) > MAX_ARGUMENT_BYTES:
        raise ValueError(f"they are over {MAX_ARGUMENT_BYTES:,} bytes")
    copied: dict[str, Any] = from_json(text, allow_inf_nan=False)
    return copied


def as_result(outcome: Any) -> ToolResult:
    """Turn a handler's return value into a result. Raise ToolError if too large or not JSON."""
    budget, outcome = _Budget(), _from_mcp(outcome)
    if isinstance(outcome, ToolResult):
        budget.take([part.text if part.type == "text" else part.data for part in outcome.content])
        return outcome
    try:
        is_plain = _is_plain_json(outcome)
        outcome = outcome if is_plain else budget.take(outcome)
    except RecursionError:
        raise ToolError("its result is not JSON: it holds itself, or is nested too deep") from None
    parts = outcome if isinstance(outcome, list) else [outcome]
    if not is_plain and any(isinstance(part, TextContent | ImageContent) for part in parts):
        return ToolResult(content=tuple(block for part in parts for block in _blocks(part)))
    try:
        with _without_collections() if is_plain else nullcontext():
            result = ToolResult(value=outcome)
    except ValidationError as error:
        raise ToolError("its result is not JSON") from error
    _Budget().count(len(result.text))  # the inside of a model or dataclass was not counted yet
    return result


async def collected(items: AsyncIterator[Any]) -> list[Any]:
    """Read an async iterator into a list, within the limits on results."""
    budget = _Budget()
    return [budget.take_item(item) async for item in items]


def _is_plain_json(value: Any) -> bool:
    """Tell whether a container holds only JSON's own types, and is within the limit.

    Most results do. This walks one level at a time, so that the loops over the items run in C.
    """
    if type(value) not in (dict, list):
        return False
    level, chars = [value], 0
    for _ in range(_MAX_PLAIN_DEPTH):
        kinds = [*map(type, level)]
        present = set(kinds)
        if not present <= _PLAIN_TYPES:
            return False
        texts, lists, dicts = (
            [*compress(level, map(is_, kinds, repeat(kind)))] if kind in present else []
            for kind in (str, list, dict)
        )
        items = sum(map(len, chain(lists, dicts)))
        try:
            chars += sum(map(len, chain(texts, chain.from_iterable(dicts)))) + _ITEM_CHARS * items
        except TypeError:  # a key is not text
            return False
        if chars > MAX_RESULT_CHARS or not items:
            return chars <= MAX_RESULT_CHARS
        level = [*chain.from_iterable(lists), *chain.from_iterable(map(dict.values, dicts))]
    return False


@contextmanager
def _without_collections() -> Iterator[None]:
    """Pause the garbage collector. A copy of many rows would start it again and again, in vain."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _from_mcp(value: Any) -> Any:
    """Convert the MCP SDK's results and content blocks to palette's, without importing the SDK."""
    if not type(value).__module__.startswith(("mcp_types", "mcp.types")):
        return value
    match value.model_dump(by_alias=True):
        case {"type": "text", "text": text}:
            return TextContent(text=text)
        case {"type": "image", "data": data, "mimeType": mime_type}:
            return ImageContent(data=data, mime_type=mime_type)
        case {"content": _, "isError": is_error, "structuredContent": structured}:
            content = as_result(value.content).content if value.content else ()
            code: ErrorCode | None = "failed" if is_error else None
            return ToolResult(value=structured, content=content, error_code=code)
    return value


def _blocks(part: Any) -> tuple[TextContent | ImageContent, ...]:
    return (part,) if isinstance(part, TextContent | ImageContent) else as_result(part).content


class _Budget:
    """Measures a result while copying it, and raises ToolError as soon as it is too large."""

    def __init__(self) -> None:
        self._chars = self._items = 0
        self._copies: dict[int, tuple[object, Any, int]] = {}
        """(container, copy, size) by the container's id, so a repeated container is copied once."""

    def take(self, value: Any) -> Any:
        """Count `value`, and return a copy in which each iterator has been read into a list."""
        self.count(len(value) + _ITEM_CHARS if isinstance(value, str | bytes) else _ITEM_CHARS)
        if isinstance(value, str):
            return encodable(value)
        if isinstance(value, int | float | None):
            return value
        if isinstance(value, (Mapping, *_COLLECTIONS)):
            return self._take_container(value)
        if isinstance(value, Iterator | range):
            return [*map(self.take_item, value)]
        if type(value).__module__ == "numpy":
            return self.take(value.tolist())
        value = _from_mcp(value)
        if isinstance(value, TextContent | ImageContent):
            self.take(value.text if value.type == "text" else value.data)
        return value

    def _take_container(self, value: Any) -> Any:
        if id(value) in self._copies:
            _, copy, chars = self._copies[id(value)]
            self.count(chars)
            return copy
        before = self._chars
        self._check(before + _ITEM_CHARS * len(value))  # refuse a huge container before reading it
        if isinstance(value, Mapping):
            self.count(sum(len(key) for key in value if isinstance(key, str)))
            copy = {key: self.take(item) for key, item in value.items()}
        else:
            copy = [*map(self.take, value)]
        self._copies[id(value)] = value, copy, self._chars - before
        return copy

    def count(self, chars: int) -> None:
        self._chars += chars
        self._check(self._chars)

    def _check(self, chars: int) -> None:
        if chars > MAX_RESULT_CHARS:
            raise ToolError(f"its result is over {MAX_RESULT_CHARS:,} characters. Ask for less")

    def take_item(self, item: Any) -> Any:
        """Count and copy one item of an iterator."""
        self._items += 1
        self._copies.clear()  # an iterator may yield one object again and again, changed each time
        if self._items > MAX_RESULT_ITEMS:
            raise ToolError(f"it yields over {MAX_RESULT_ITEMS:,} items. Ask for less")
        return self.take(item)
