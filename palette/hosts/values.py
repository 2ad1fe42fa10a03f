"""Converts a framework's Python values to the JSON that guards, wrappers and receivers see."""

import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python


def json_view(value: Any) -> Any:
    """Return a value as JSON. An iterator is not read, because its tool would then get it empty."""
    if isinstance(value, Mapping):
        return {str(key): json_view(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(json_view, value)]
    if isinstance(value, Iterator):
        return f"<{type(value).__name__}>"
    if isinstance(value, BaseModel) and any(isinstance(item, Iterator) for _, item in value):
        return json_view(dict(value))
    if isinstance(value, float) and not math.isfinite(value):
        # JSON has no infinity. In a guard's comparison, the largest float behaves the same way.
        return None if math.isnan(value) else math.copysign(sys.float_info.max, value)
    try:
        return to_jsonable_python(value, fallback=str, bytes_mode="base64", inf_nan_mode="null")
    except ValueError:
        return str(value)


def with_changes(arguments: Mapping[str, Any], changed: Mapping[str, Any]) -> dict[str, Any]:
    """Apply edits of the JSON view to the arguments. Unchanged values keep their objects."""
    return {
        key: arguments[key] if key in arguments and json_view(arguments[key]) == new else new
        for key, new in changed.items()
    }
