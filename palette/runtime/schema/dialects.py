"""Rewrites older drafts and dialects of JSON Schema as draft 2020-12.

Tool schemas come from many generators and are often not quite valid, so a validator or a provider
would reject them. Each function in `_REWRITES` fixes one kind of deviation in one subschema, in
place, and `modernized` applies them all to every subschema of a copy.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from palette.runtime.schema.regexes import portable

Schema = dict[str, Any]

# Keywords whose value is a schema or a list of schemas.
_SUBSCHEMA_KEYWORDS = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
)
# Keywords whose value maps names to schemas.
_SCHEMA_MAP_KEYWORDS = (
    "properties",
    "patternProperties",
    "dependentSchemas",
    "$defs",
    "definitions",
)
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
    """Yield `root` and every schema inside it, parents first.

    Only schema keywords are followed, so an example or a `properties` table (which may have a
    parameter called `type`) is never mistaken for a schema.
    """
    stack: list[Any] = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, list):
            stack += node
        elif isinstance(node, dict):
            yield node
            stack += [node[keyword] for keyword in _SUBSCHEMA_KEYWORDS if keyword in node]
            for keyword in _SCHEMA_MAP_KEYWORDS:
                if isinstance(node.get(keyword), dict):
                    stack += node[keyword].values()
            match node.get("components"):  # where OpenAPI keeps its definitions
                case {"schemas": dict(definitions)}:
                    stack += definitions.values()


def modernized(schema: Schema) -> Schema:
    """Return an equivalent copy in draft 2020-12. It equals `schema` if nothing needs to change."""
    root: Schema = to_jsonable_python(schema)
    for node in subschemas(root):
        for rewrite in _REWRITES:
            rewrite(node)
    if root != schema or not _KNOWN_DRAFT(str(root.get("$schema"))):
        root.pop("$schema", None)
    return root


def types_only(schema: Schema) -> Schema:
    """Return a copy that constrains only the type of each value."""
    root = modernized(schema)
    for node in subschemas(root):
        if "oneOf" in node:  # without their other constraints, several choices may match
            node["anyOf"] = node.pop("oneOf")
        if node.get("additionalProperties") is False:
            del node["additionalProperties"]
        for keyword in node.keys() - _STRUCTURE:
            del node[keyword]
    return root


def _fix_empty_values(node: Schema) -> None:
    """Fix empty values: PHP writes `{}` as `[]`, Lua writes `[]` as `{}`, and Go both as null."""
    for keyword in [key for key in node if node[key] is None and key not in _MAY_BE_NULL]:
        del node[keyword]
    if node.get("required") == {}:
        del node["required"]
    for keyword in (*_SCHEMA_MAP_KEYWORDS, "additionalProperties", "items"):
        if node.get(keyword) == []:
            node[keyword] = {}
    properties = node.get("properties")
    if isinstance(properties, dict):
        properties.update({name: {} for name, spec in properties.items() if spec == []})


def _fix_type_names(node: Schema) -> None:
    """Fix type names in capitals (Gemini) or from a programming language, such as `str`."""
    name = node.get("type")
    if isinstance(name, str):
        node["type"] = _TYPES.get(name.lower(), name)


def _fix_malformed_values(node: Schema) -> None:
    """Fix quoted numbers, repeated `required` names, and OpenAPI's non-list `examples`."""
    for keyword in _NUMBERS:
        if isinstance(node.get(keyword), str):
            with suppress(ValueError):
                node[keyword] = from_json(node[keyword], allow_inf_nan=False)
    names = node.get("required")
    if isinstance(names, list) and all(isinstance(n, str) for n in names):
        node["required"] = [*dict.fromkeys(names)]
    if not isinstance(node.get("examples", []), list):
        node["examples"] = [node["examples"]]


def _fix_nullable(node: Schema) -> None:
    """Replace OpenAPI's `nullable` flag with the type `null`."""
    flags = [key for key in ("nullable", "x-nullable") if node.get(key) is True]
    if not flags:
        return
    for flag in flags:
        del node[flag]
    combined = {k: node.pop(k) for k in ("$ref", "allOf", "anyOf", "oneOf") if k in node}
    if combined:
        node["anyOf"] = [combined, {"type": "null"}]
    if isinstance(node.get("type"), str):
        node["type"] = [node["type"]]
    for keyword, null in (("type", "null"), ("enum", None)):
        if isinstance(node.get(keyword), list) and null not in node[keyword]:
            node[keyword].append(null)


def _fix_tuples(node: Schema) -> None:
    """Replace the list form of `items` with `prefixItems`, in `$ref` paths too."""
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    ref = node.get("$ref")
    if isinstance(ref, str):
        node["$ref"] = re.sub(r"/items/(?=\d+(/|$))", "/prefixItems/", ref)


def _fix_boolean_keywords(node: Schema) -> None:
    """Replace the boolean exclusive bounds and boolean `required` of drafts 3 and 4."""
    for exclusive, inclusive in _BOUNDS.items():
        if isinstance(node.get(exclusive), bool):
            is_exclusive = node.pop(exclusive)
            if is_exclusive and inclusive in node:
                node[exclusive] = node.pop(inclusive)
    if isinstance(node.get("required"), bool):
        del node["required"]  # the parent was visited first, and has listed this property
    properties = node.get("properties")
    if not isinstance(properties, dict):
        return
    for name, spec in properties.items():
        if isinstance(spec, dict) and spec.get("required") is True:
            required = node.setdefault("required", [])
            if isinstance(required, list) and name not in required:
                required.append(name)


def _fix_dependencies(node: Schema) -> None:
    """Split `dependencies` into `dependentRequired` and `dependentSchemas`."""
    if isinstance(node.get("dependencies"), dict):
        for name, needs in node.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            node.setdefault(keyword, {})[name] = needs


def _fix_fragment_ids(node: Schema) -> None:
    """Fix an `$id` that is a fragment, as draft 7 allowed.

    A name becomes an `$anchor`. A JSON pointer adds no information, and is dropped.
    """
    if isinstance(node.get("$id"), str) and node["$id"].startswith("#"):
        name = node.pop("$id")[1:]
        if name and not name.startswith("/"):
            node["$anchor"] = name


def _fix_patterns(node: Schema) -> None:
    if isinstance(node.get("pattern"), str):
        node["pattern"] = portable(node["pattern"])
    by_pattern = node.get("patternProperties")
    if isinstance(by_pattern, dict):
        node["patternProperties"] = {portable(key): spec for key, spec in by_pattern.items()}


_REWRITES = (
    _fix_empty_values,
    _fix_type_names,
    _fix_malformed_values,
    _fix_nullable,
    _fix_tuples,
    _fix_boolean_keywords,
    _fix_dependencies,
    _fix_fragment_ids,
    _fix_patterns,
)
