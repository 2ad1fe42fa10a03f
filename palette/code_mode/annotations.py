"""Translates JSON Schemas into Python type expressions for the Code Mode stubs.

An object with properties becomes a `TypedDict`. Whatever cannot be expressed, or would be too long
or too deeply nested, becomes `Any`.
"""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from palette.runtime import resolve_ref

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_MAX_EXPRESSION_CHARS = 1500
_MAX_NOTE_CHARS = 400
_MAX_NESTING = 30


class Key(NamedTuple):
    """One property of an object schema. `note` is its description and default value."""

    name: str
    annotation: str
    required: bool
    note: str


class Annotator:
    """Generates the annotations for one schema, down to `depth` levels of nested objects."""

    def __init__(self, root: dict[str, Any], depth: int, taken: Collection[str]) -> None:
        self._root = root
        self._depth = depth
        self._taken = taken
        self._known: dict[int, str] = {}
        self._nesting = 0
        self.definitions: dict[str, str] = {}
        """The source of each `TypedDict` that the annotations use, by name, dependencies first."""
        self._named: set[str] = set()

    def annotate(self, node: Any, name: str) -> str:
        """Return the type expression for `node`. If it needs a `TypedDict`, call that `name`."""
        if not isinstance(node, dict) or self._nesting > _MAX_NESTING:
            return "Any"
        if id(node) not in self._known:
            # A placeholder that ends cycles. For an object, `_of_kind` replaces it with a name.
            self._known[id(node)] = "Any"
            self._nesting += 1
            expression = self._expression(node, name)
            self._nesting -= 1
            self._known[id(node)] = expression if len(expression) < _MAX_EXPRESSION_CHARS else "Any"
        return self._known[id(node)]

    def keys(self, node: dict[str, Any], name: str) -> list[Key]:
        required = node.get("required")
        required = {*map(str, required)} if isinstance(required, list) else set()
        return [
            Key(key, self.annotate(spec, name + camel(key)), key in required, _note(spec))
            for key, spec in node["properties"].items()
        ]

    def define(self, name: str, keys: list[Key]) -> None:
        """Add a `TypedDict` with these keys to `definitions`."""
        # The functional syntax allows any key, and shows the model that the value is a plain dict.
        lines = [f"{name} = TypedDict({name!r}, {{"]
        for key in keys:
            annotation = key.annotation if key.required else f"NotRequired[{key.annotation}]"
            comment = f"  #: {key.note}" if key.note else ""
            lines.append(f"    {key.name!r}: {annotation},{comment}")
        self.definitions[name] = "\n".join([*lines, "})"])

    def unique(self, name: str) -> str:
        """Reserve and return an unused type name that is based on `name`."""
        unique = unused_name(name, self._taken, self._named)
        self._named.add(unique)
        return unique

    def _expression(self, node: dict[str, Any], name: str) -> str:
        ref = node.get("$ref")
        if isinstance(ref, str):
            return self.annotate(resolve_ref(self._root, ref), name)
        values = [node["const"]] if "const" in node else node.get("enum")
        literal = _literal(values) if isinstance(values, list) else None
        if literal:
            return literal
        if not has_properties(node):
            match node:
                case {"anyOf": [*choices]} | {"oneOf": [*choices]} | {"allOf": [_] as choices}:
                    union = _union([self.annotate(choice, name) for choice in choices])
                    if union != "Any" or "type" not in node:
                        return union
        kinds = node.get("type", "object" if has_properties(node) else None)
        kinds = kinds if isinstance(kinds, list) else [kinds]
        return _union([self._of_kind(kind, node, name) for kind in dict.fromkeys(map(str, kinds))])

    def _of_kind(self, kind: str, node: dict[str, Any], name: str) -> str:
        if kind == "array":
            items = None if "prefixItems" in node else node.get("items")
            return f"list[{self.annotate(items, name)}]"
        if kind != "object":
            return _SCALARS.get(kind, "Any")
        if not has_properties(node):
            return f"dict[str, {self.annotate(node.get('additionalProperties'), name)}]"
        if not self._depth:
            return "dict[str, Any]"
        name = self.unique(name)
        self._known[id(node)] = f"Union[{name!r}]"  # a forward reference that `|` accepts
        self._depth -= 1
        self.define(name, self.keys(node, name))
        self._depth += 1
        return name


def unused_name(name: str, *taken: Collection[str]) -> str:
    """Return `name`, cut to 60 characters, with a number appended if it is taken."""
    candidate, number = name[:60], 1
    while any(candidate in names for names in taken):
        number += 1
        candidate = f"{name[:60]}{number}"
    return candidate


def has_properties(node: dict[str, Any]) -> bool:
    return isinstance(node.get("properties"), dict) and bool(node["properties"])


def camel(text: str) -> str:
    return "".join(part[0].upper() + part[1:] for part in re.findall("[A-Za-z0-9]+", text[:100]))


def printable(text: str) -> str:
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def _literal(values: list[Any]) -> str | None:
    if not values or not all(value is None or isinstance(value, (str, int)) for value in values):
        return None
    literal = f"Literal[{', '.join(map(repr, values))}]"
    return literal if len(literal) < _MAX_EXPRESSION_CHARS else None


def _union(members: list[str]) -> str:
    if not members or "Any" in members:
        return "Any"
    return " | ".join(dict.fromkeys(members))


def _note(spec: Any) -> str:
    if not isinstance(spec, dict):
        return ""
    note = spec["description"] if isinstance(spec.get("description"), str) else ""
    if spec.get("default") not in (None, [], {}, ""):
        note += f" (default {spec['default']!r})"
    cut = "…" if len(note) > _MAX_NOTE_CHARS else ""
    return " ".join(printable(note[:_MAX_NOTE_CHARS]).split()) + cut
