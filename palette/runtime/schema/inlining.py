"""Replaces a schema's references by what they refer to, for a host that drops `$defs`."""

from copy import deepcopy

from palette.runtime.schema.dialects import Schema, subschemas
from palette.runtime.schema.references import resolve_ref

MAX_INLINED = 1_000
"""Inlining can grow exponentially. After this many references, the rest keep only their type."""


def inlined(root: Schema) -> Schema:
    """Return a copy without references. Where a schema contains itself, only its type stays."""
    remaining = MAX_INLINED

    def inline(schema: Schema, enclosing: frozenset[str]) -> Schema:
        nonlocal remaining
        schema = deepcopy({k: v for k, v in schema.items() if k not in ("$defs", "definitions")})
        for node in [each for each in subschemas(schema) if isinstance(each.get("$ref"), str)]:
            ref = node.pop("$ref")
            remaining -= 1
            target = resolve_ref(root, ref)
            if not isinstance(target, dict):
                continue
            if ref in enclosing or remaining < 0:
                target = {"type": target["type"]} if "type" in target else {}
            node.update(inline(target, enclosing | {ref}) | node)
        return schema

    return inline(root, frozenset({"#"}))
