"""Replaces a schema's references by what they refer to, for a host that drops `$defs`."""

from copy import deepcopy

from palette.runtime.schema.dialects import Schema, subschemas
from palette.runtime.schema.references import resolve_ref

MAX_INLINED = 1_000
"""References can multiply at each level. Beyond this many, the rest accept any value."""


def inlined(root: Schema) -> Schema:
    """Return a copy without references. Where a schema contains itself, only its type stays."""
    remaining = MAX_INLINED

    def inline(schema: Schema, enclosing: frozenset[str]) -> Schema:
        nonlocal remaining
        schema = deepcopy({k: v for k, v in schema.items() if k not in ("$defs", "definitions")})
        for node in [each for each in subschemas(schema) if isinstance(each.get("$ref"), str)]:
            ref, remaining = node.pop("$ref"), remaining - 1
            if not isinstance(target := resolve_ref(root, ref), dict):
                continue
            if ref in enclosing or remaining < 0:
                target = {key: target[key] for key in ("type",) if key in target}
            node.update(inline(target, enclosing | {ref}) | node)
        return schema

    return inline(root, frozenset("#"))
