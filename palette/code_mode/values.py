"""Turns what leaves the sandbox into JSON, without trusting its size or its types."""

import json
from typing import Any

from pydantic_core import to_jsonable_python


def encode(value: Any, limit: int) -> str:
    """Return `value` as JSON, cut off soon after `limit` characters.

    Encoding is incremental because a small value can be enormous as JSON: for example, forty nested
    lists that each contain the next list twice.

    Raises:
        ValueError: The value cannot be encoded.
    """
    parts, size = [], 0
    encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_simplify)
    try:
        for part in encoder.iterencode(value):
            parts.append(part)
            size += len(part)
            if size > limit:
                break
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return "".join(parts)


def _simplify(value: Any) -> Any:
    if isinstance(value, (set, frozenset)):
        return [*value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    attributes = getattr(value, "attributes", None)
    if isinstance(attributes, dict):
        return dict(attributes)  # an instance of one of the program's classes
    return to_jsonable_python(value, fallback=lambda other: f"<{type(other).__name__}>")
