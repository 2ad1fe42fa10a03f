"""Moves the constraints that break llama.cpp's grammars into the description.

The server turns every declared schema into one grammar. A pattern without both anchors fails the
request. A pattern or a bound that it cannot express switches the grammar off for all tools.
"""

import json
import re
from typing import Any

_MAX_BOUND = 999
_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems")
_IS_PLAIN_PATTERN = re.compile(
    r"""
    \^ (?:
        [\w\ ,:;/@#=<>'|()\[\]^.-]   # literals, classes, groups and alternatives
        | \\\.                        # the only escape: there is none for classes such as \d
        | (?<![(*+?}])[*+?]           # no lookaround, and no lazy quantifier
        | \{\d{1,2}(?:,\d{0,2})?\}
    )* \$
    """,
    re.VERBOSE | re.ASCII,
).fullmatch


def move_into_description(schema: dict[str, Any]) -> list[str]:
    """Move one subschema's troublesome constraints, in place, and return their keywords."""
    moved = [
        k for k in _BOUNDS if isinstance(schema.get(k), int | float) and schema[k] > _MAX_BOUND
    ]
    pattern = schema.get("pattern")
    if isinstance(pattern, str) and not (_IS_PLAIN_PATTERN(pattern) and _has_one_start(pattern)):
        moved.append("pattern")
    if moved:
        notes = ", ".join(f"{key}: {_shown(schema.pop(key))}" for key in moved)
        schema["description"] = f"{schema.get('description', '')} ({notes})".lstrip()
    return moved


def _has_one_start(pattern: str) -> bool:
    return "^" not in pattern[1:].replace("[^", "")


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
