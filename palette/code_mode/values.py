"""Turns what leaves the sandbox into JSON, without trusting its size or its types."""

import json
from typing import Any

from pydantic_core import to_jsonable_python


def encode(value: Any, limit: int) -> str:
    """JSON for `value`, which stops soon after `limit` characters. Raises ValueError.

    A small list that holds itself twice, forty levels deep, has no end as JSON.
    """
    parts, size = [], 0
    encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_simplify)
    try:
        for part in encoder.iterencode(value):
            parts.append(part)
            if (size := size + len(part)) > limit:
                break
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return "".join(parts)


def _simplify(value: Any) -> Any:
    if isinstance(value, (set, frozenset)):
        return [*value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(attributes := getattr(value, "attributes", None), dict):
        return dict(attributes)  # an instance of one of the program's classes
    return to_jsonable_python(value, fallback=lambda other: f"<{type(other).__name__}>")
