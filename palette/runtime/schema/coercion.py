"""Repairs the mistakes that models commonly make in arguments, guided by the schema.

A null for an optional key is dropped. A string is decoded as JSON if the schema does not accept
that string: "5" becomes 5, and "[1]" becomes [1]. The repairs lose no information, and
`validation.coerced` uses them only if the original fails validation and the repaired copy passes.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from pydantic_core import from_json

from palette.runtime.schema.dialects import Schema
from palette.runtime.schema.references import resolve_ref

_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_ALL_TYPES = frozenset(_TYPES.values())


class Coercion:
    """Walks a valid schema and a value side by side, and visits each part of the value once."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._known_types: dict[int, frozenset[str]] = {}

    def apply(self, value: Any, schemas: list[Any] | None = None) -> Any:
        """Return `value` repaired to match one of `schemas`. The result may still be invalid."""
        schemas = [self._root] if schemas is None else schemas
        if not schemas:
            return value
        if isinstance(value, str):
            decoded = _decoded(value, self._types_of_any(schemas))
            if decoded is not value and not any(self._accepts_string(s, value) for s in schemas):
                value = decoded
        if not isinstance(value, dict | list):
            return value
        nodes_by_id = {id(node): node for s in schemas for node in self._branches(s, value)}
        nodes = [*nodes_by_id.values()]
        if isinstance(value, list):
            return [self.apply(item, _item_schemas(nodes, at)) for at, item in enumerate(value)]
        repaired = {}
        for key, item in value.items():
            specs = _property_schemas(nodes, key)
            if not (specs and self._means_omitted(item, specs)):
                repaired[key] = self.apply(item, specs)
        return repaired

    def _means_omitted(self, value: Any, schemas: list[Any]) -> bool:
        """Return whether `value` is a null (or "null") that the model sent for an omitted key."""
        is_quoted = value == "null" and not any(self._accepts_string(s, value) for s in schemas)
        return (value is None or is_quoted) and "null" not in self._types_of_any(schemas)

    def _accepts_string(self, node: Any, text: str) -> bool:
        """Return whether `node` accepts any string, or has `text` among its enum values."""
        if "string" not in self._types(node):
            return False
        if not isinstance(node, dict):
            return True
        unions = [node[keyword] for keyword in ("anyOf", "oneOf") if keyword in node]
        return (
            text in (_enum_values(node) or [text])
            and all(self._accepts_string(part, text) for part in self._required_parts(node))
            and all(any(self._accepts_string(part, text) for part in union) for union in unions)
        )

    def _branches(self, node: Any, value: Any) -> Iterator[Schema]:
        """Yield `node` and the schemas that it combines, except those that `value` rules out."""
        if isinstance(node, dict) and not _is_excluded(node, value):
            yield node
            choices = [*node.get("anyOf", ()), *node.get("oneOf", ())]
            conditional = [node.get("then"), node.get("else")]
            for part in (*self._required_parts(node), *choices, *conditional):
                yield from self._branches(part, value)

    def _required_parts(self, node: Schema) -> list[Any]:
        """Return the schemas that apply together with `node`: its `$ref` target and `allOf`."""
        target = [resolve_ref(self._root, node["$ref"])] if "$ref" in node else []
        return [*target, *node.get("allOf", ())]

    def _types_of_any(self, schemas: list[Any]) -> frozenset[str]:
        return frozenset().union(*map(self._types, schemas))

    def _types(self, node: Any) -> frozenset[str]:
        """Return the JSON types that `node` may accept."""
        if not isinstance(node, dict):
            return frozenset() if node is False else _ALL_TYPES
        if id(node) not in self._known_types:
            limits = [self._types(part) for part in self._required_parts(node)]
            limits += [self._types_of_any(node[k]) for k in ("anyOf", "oneOf") if k in node]
            if "type" in node:
                names = [node["type"]] if isinstance(node["type"], str) else node["type"]
                limits.append(frozenset("number" if n == "integer" else n for n in names))
            values = _enum_values(node)
            if values is not None:
                limits.append(frozenset(_TYPES[type(each)] for each in values))
            self._known_types[id(node)] = _ALL_TYPES.intersection(*limits)
        return self._known_types[id(node)]


def _decoded(text: str, allowed: frozenset[str]) -> Any:
    """Decode `text` as JSON if the type is allowed and no digit is lost. Else return `text`."""
    try:
        value = from_json(text, allow_inf_nan=False)
        is_exact = not isinstance(value, float) or Decimal(text.strip()) == Decimal(repr(value))
    except (ValueError, ArithmeticError):
        return text
    if isinstance(value, str):  # it was encoded twice
        inner = _decoded(value, allowed)
        return text if inner is value else inner
    return value if is_exact and _TYPES[type(value)] in allowed else text


def _enum_values(node: Any) -> list[Any] | None:
    if not isinstance(node, dict):
        return None
    return [node["const"]] if "const" in node else node.get("enum")


def _is_excluded(node: Schema, value: Any) -> bool:
    """Return whether `value` lacks a required key, or has the tag of another union branch."""
    if not isinstance(value, dict):
        return False
    for key, spec in node.get("properties", {}).items():
        tags, tag = _enum_values(spec), value.get(key)
        is_text_tag = tags and isinstance(tag, str) and isinstance(tags[0], str)
        if tags and is_text_tag and tag not in (*tags, "null"):  # "null" may yet be decoded
            return True
    return any(key not in value for key in node.get("required", ()))


def _property_schemas(nodes: list[Schema], key: str) -> list[Any]:
    specs = []
    for node in nodes:
        if key in node.get("properties", {}):
            specs.append(node["properties"][key])
        else:  # patterns are untrusted and only the validator runs them, so assume any may match
            specs += [node.get("additionalProperties"), *node.get("patternProperties", {}).values()]
    return [spec for spec in specs if isinstance(spec, dict)]


def _item_schemas(nodes: list[Schema], at: int) -> list[Any]:
    specs = []
    for node in nodes:
        prefix_items = node.get("prefixItems", ())
        specs.append(prefix_items[at] if at < len(prefix_items) else node.get("items"))
    return [spec for spec in specs if isinstance(spec, dict)]
