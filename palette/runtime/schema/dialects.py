"""Rewrites older drafts and dialects of JSON Schema as draft 2020-12."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from palette.runtime.schema.regexes import portable

Schema = dict[str, Any]

_HOLD_SCHEMAS = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
)
_NAME_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_STRUCTURE = {
    *("type", "properties", "additionalProperties", "items", "prefixItems", "allOf", "anyOf"),
    *("$ref", "$defs", "definitions", "components", "$id", "$anchor"),
}
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_NUMBERS = (*_BOUNDS, *_BOUNDS.values(), "minLength", "maxLength", "minItems", "maxItems")
_MAY_BE_NULL = ("const", "default", "example")
_KNOWN_DRAFT = re.compile(r"json-schema\.org/(draft-0[67]|draft/20(19-09|20-12))/").search
_TYPES = {name: name for name in ("object", "array", "string", "number", "integer", "boolean")}
_TYPES |= {"null": "null", "dict": "object", "list": "array", "tuple": "array", "str": "string"}
_TYPES |= {"int": "integer", "float": "number", "double": "number", "bool": "boolean"}
_TYPES |= {"file": "string"}


def subschemas(root: Schema) -> Iterator[Schema]:
    """Each schema in `root`, parents first. A parameter called `type`, or an example, is none."""
    stack: list[Any] = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, list):
            stack += node
        elif isinstance(node, dict):
            yield node
            stack += [node[keyword] for keyword in _HOLD_SCHEMAS if keyword in node]
            for keyword in _NAME_SCHEMAS:
                if isinstance(node.get(keyword), dict):
                    stack += node[keyword].values()
            match node.get("components"):  # where OpenAPI keeps its definitions
                case {"schemas": dict(definitions)}:
                    stack += definitions.values()


def modernized(schema: Schema) -> Schema:
    """A copy that means the same in draft 2020-12. It equals `schema` if nothing needs a change."""
    root: Schema = to_jsonable_python(schema)
    for node in subschemas(root):
        for rewrite in _REWRITES:
            rewrite(node)
    if root != schema or not _KNOWN_DRAFT(str(root.get("$schema"))):
        root.pop("$schema", None)
    return root


def types_only(schema: Schema) -> Schema:
    """A copy that says of what type each value is, and nothing else about it."""
    root = modernized(schema)
    for node in subschemas(root):
        if "oneOf" in node:  # its choices may no longer differ
            node["anyOf"] = node.pop("oneOf")
        if node.get("additionalProperties") is False:
            del node["additionalProperties"]
        for keyword in node.keys() - _STRUCTURE:
            del node[keyword]
    return root


def _empty_values(node: Schema) -> None:
    """PHP writes an empty object as `[]`, Lua an empty list as `{}`, and Go either as null."""
    for keyword in [key for key in node if node[key] is None and key not in _MAY_BE_NULL]:
        del node[keyword]
    if node.get("required") == {}:
        del node["required"]
    for keyword in (*_NAME_SCHEMAS, "additionalProperties", "items"):
        if node.get(keyword) == []:
            node[keyword] = {}
    if isinstance(properties := node.get("properties"), dict):
        properties.update({name: {} for name, spec in properties.items() if spec == []})


def _types(node: Schema) -> None:
    """Gemini writes types in capitals, and people write those of their own language."""
    if isinstance(name := node.get("type"), str):
        node["type"] = _TYPES.get(name.lower(), name)


def _loose_values(node: Schema) -> None:
    """Generators quote numbers, repeat required names, and give examples as OpenAPI does."""
    for keyword in _NUMBERS:
        if isinstance(node.get(keyword), str):
            with suppress(ValueError):
                node[keyword] = from_json(node[keyword], allow_inf_nan=False)
    if isinstance(names := node.get("required"), list) and all(isinstance(n, str) for n in names):
        node["required"] = [*dict.fromkeys(names)]
    if not isinstance(node.get("examples", []), list):
        node["examples"] = [node["examples"]]


def _nullable(node: Schema) -> None:
    """OpenAPI has a flag in place of the type `null`."""
    if not (flags := [key for key in ("nullable", "x-nullable") if node.get(key) is True]):
        return
    for flag in flags:
        del node[flag]
    if combined := {k: node.pop(k) for k in ("$ref", "allOf", "anyOf", "oneOf") if k in node}:
        node["anyOf"] = [combined, {"type": "null"}]
    if isinstance(node.get("type"), str):
        node["type"] = [node["type"]]
    for keyword, null in (("type", "null"), ("enum", None)):
        if isinstance(node.get(keyword), list) and null not in node[keyword]:
            node[keyword].append(null)


def _tuples(node: Schema) -> None:
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    if isinstance(ref := node.get("$ref"), str):
        node["$ref"] = re.sub(r"/items/(?=\d+(/|$))", "/prefixItems/", ref)


def _flags(node: Schema) -> None:
    """Drafts 3 and 4 have booleans where later ones have a bound, or a list of names."""
    for exclusive, inclusive in _BOUNDS.items():
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and inclusive in node:
            node[exclusive] = node.pop(inclusive)
    if isinstance(node.get("required"), bool):
        del node["required"]  # its parent has read it
    properties = node.get("properties")
    for name, spec in properties.items() if isinstance(properties, dict) else ():
        if isinstance(spec, dict) and spec.get("required") is True:
            required = node.setdefault("required", [])
            if isinstance(required, list) and name not in required:
                required.append(name)


def _dependencies(node: Schema) -> None:
    if isinstance(node.get("dependencies"), dict):
        for name, needs in node.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            node.setdefault(keyword, {})[name] = needs


def _ids(node: Schema) -> None:
    """Up to draft 7, an `$id` could be a fragment: a name, or a pointer that says nothing."""
    if isinstance(node.get("$id"), str) and node["$id"].startswith("#"):
        name = node.pop("$id")[1:]
        if name and not name.startswith("/"):
            node["$anchor"] = name


def _patterns(node: Schema) -> None:
    if isinstance(node.get("pattern"), str):
        node["pattern"] = portable(node["pattern"])
    if isinstance(by_pattern := node.get("patternProperties"), dict):
        node["patternProperties"] = {portable(key): spec for key, spec in by_pattern.items()}


_REWRITES = (
    _empty_values,
    _types,
    _loose_values,
    _nullable,
    _tuples,
    _flags,
    _dependencies,
    _ids,
    _patterns,
)
