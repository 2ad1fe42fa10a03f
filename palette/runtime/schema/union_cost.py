"""Estimates the cost of validating arguments with Pydantic, so that a call can be refused first.

Pydantic tries every model of a plain union (one without a discriminator) in full, so the time grows
exponentially with the depth of a recursive union. Validation cannot be interrupted, and a few
hundred bytes of arguments could keep it busy for minutes.
"""

from typing import Any

from pydantic_core import to_json

from palette.runtime.schema.dialects import Schema, subschemas
from palette.runtime.schema.references import resolve_ref

MAX_STEPS = 200_000
MAX_STEPS_PER_VALUE = 50
"""Allowed on top of `MAX_STEPS`, so that large but flat arguments pass."""


def has_plain_union(schema: Schema) -> bool:
    """Return whether a union without a discriminator has several object or array choices."""
    return any(sum(map(_is_container, node.get("anyOf", ()))) > 1 for node in subschemas(schema))


def is_too_costly(schema: Schema, arguments: dict[str, Any]) -> bool:
    """Return whether Pydantic would make too many checks on `arguments`.

    The count is memoised, so the estimate itself visits each pair of schema and value only once.
    """
    known: dict[tuple[int, int], int] = {}

    def steps(node: Any, value: Any) -> int:
        if not isinstance(node, dict) or not isinstance(value, dict | list):
            return 1
        key = (id(node), id(value))
        if key not in known:
            parts = [resolve_ref(schema, node["$ref"])] if "$ref" in node else node.get("anyOf", ())
            tried = [steps(part, value) for part in parts]
            # Pydantic writes a union with a discriminator as `oneOf`, and tries only one choice.
            tagged = [steps(part, value) for part in node.get("oneOf", ())]
            inner = [steps(spec, item) for spec, item in _children(node, value)]
            known[key] = sum(tried) + max(tagged, default=0) + sum(inner) or 1
        return known[key]

    values = to_json(arguments).count(b",") + 1  # a quick estimate of the number of values
    try:
        return steps(schema, arguments) > MAX_STEPS + MAX_STEPS_PER_VALUE * values
    except RecursionError:
        return True


def _is_container(node: Any) -> bool:
    return isinstance(node, dict) and ("$ref" in node or node.get("type") in ("object", "array"))


def _children(node: Schema, value: dict[str, Any] | list[Any]) -> list[tuple[Any, Any]]:
    """Pair each item or property of `value` with the schema that `node` has for it."""
    if isinstance(value, list):
        if "items" in node:
            return [(node["items"], item) for item in value]
        return [*zip(node.get("prefixItems", ()), value, strict=False)]
    if node.get("type") != "object":
        return []
    specs, other = node.get("properties", {}), node.get("additionalProperties")
    return [(specs.get(name, other), item) for name, item in value.items()]
