"""Reads arguments as a model meant them: a null for an optional, a quoted number, JSON as text."""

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
_ALL = frozenset(_TYPES.values())


class Coercion:
    """Walks a valid schema and a value side by side, and visits each part of the value once."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._known_types: dict[int, frozenset[str]] = {}

    def apply(self, value: Any, schemas: list[Any] | None = None) -> Any:
        """Return a copy of `value` that is closer to one of `schemas`. It may still not fit."""
        schemas = [self._root] if schemas is None else schemas
        if not schemas:
            return value
        if isinstance(value, str):
            decoded = _decoded(value, self._any_of(schemas))
            if decoded is not value and not any(self._takes_text(s, value) for s in schemas):
                value = decoded
        if not isinstance(value, dict | list):
            return value
        nodes = [*{id(node): node for s in schemas for node in self._branches(s, value)}.values()]
        if isinstance(value, list):
            return [self.apply(item, _items(nodes, at)) for at, item in enumerate(value)]
        fitted = {}
        for key, item in value.items():
            specs = _properties(nodes, key)
            if not (specs and self._is_left_out(item, specs)):
                fitted[key] = self.apply(item, specs)
        return fitted

    def _is_left_out(self, value: Any, schemas: list[Any]) -> bool:
        """Tell whether `value` is a null that stands for an optional key's absence."""
        is_quoted = value == "null" and not any(self._takes_text(s, value) for s in schemas)
        return (value is None or is_quoted) and "null" not in self._any_of(schemas)

    def _takes_text(self, node: Any, text: str) -> bool:
        """Tell whether `text` may stay a string: `node` takes any string, or lists this one."""
        if "string" not in self._types(node):
            return False
        if not isinstance(node, dict):
            return True
        unions = [node[keyword] for keyword in ("anyOf", "oneOf") if keyword in node]
        return (
            text in (_values(node) or [text])
            and all(self._takes_text(part, text) for part in self._required_parts(node))
            and all(any(self._takes_text(part, text) for part in union) for union in unions)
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
        target = [resolve_ref(self._root, node["$ref"])] if "$ref" in node else []
        return [*target, *node.get("allOf", ())]

    def _any_of(self, schemas: list[Any]) -> frozenset[str]:
        return frozenset().union(*map(self._types, schemas))

    def _types(self, node: Any) -> frozenset[str]:
        """The JSON types that `node` may take."""
        if not isinstance(node, dict):
            return frozenset() if node is False else _ALL
        if id(node) not in self._known_types:
            limits = [self._types(part) for part in self._required_parts(node)]
            limits += [self._any_of(node[k]) for k in ("anyOf", "oneOf") if k in node]
            if "type" in node:
                names = [node["type"]] if isinstance(node["type"], str) else node["type"]
                limits.append(frozenset("number" if n == "integer" else n for n in names))
            if (values := _values(node)) is not None:
                limits.append(frozenset(_TYPES[type(each)] for each in values))
            self._known_types[id(node)] = _ALL.intersection(*limits)
        return self._known_types[id(node)]


def _decoded(text: str, allowed: frozenset[str]) -> Any:
    """Return the JSON value in `text`, if its type is allowed and reading it loses no digit."""
    try:
        value = from_json(text, allow_inf_nan=False)
        is_exact = not isinstance(value, float) or Decimal(text.strip()) == Decimal(repr(value))
    except (ValueError, ArithmeticError):
        return text
    if isinstance(value, str):  # it was encoded twice
        return text if (inner := _decoded(value, allowed)) is value else inner
    return value if is_exact and _TYPES[type(value)] in allowed else text


def _values(node: Any) -> list[Any] | None:
    if not isinstance(node, dict):
        return None
    return [node["const"]] if "const" in node else node.get("enum")


def _is_excluded(node: Schema, value: Any) -> bool:
    """Tell whether `value` lacks a required key, or has the tag of another branch of a union."""
    if not isinstance(value, dict):
        return False
    for key, spec in node.get("properties", {}).items():
        tags, tag = _values(spec), value.get(key)
        if tags and isinstance(tag, str) and isinstance(tags[0], str) and tag not in tags:
            return tag != "null"
    return any(key not in value for key in node.get("required", ()))


def _properties(nodes: list[Schema], key: str) -> list[Any]:
    specs = []
    for node in nodes:
        if key in node.get("properties", {}):
            specs.append(node["properties"][key])
        else:  # the patterns are others' text, so only the validator runs them
            specs += [node.get("additionalProperties"), *node.get("patternProperties", {}).values()]
    return [spec for spec in specs if isinstance(spec, dict)]


def _items(nodes: list[Schema], at: int) -> list[Any]:
    specs = [
        n["prefixItems"][at] if at < len(n.get("prefixItems", ())) else n.get("items")
        for n in nodes
    ]
    return [spec for spec in specs if isinstance(spec, dict)]
