"""Rewrites older drafts and dialects of JSON Schema as draft 2020-12."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import jsonschema_rs
from pydantic_core import to_jsonable_python

Schema = dict[str, Any]

_HOLD_SCHEMAS = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
)
_NAME_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]?", re.S)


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


def modernized(schema: Schema) -> Schema:
    """A copy that means the same in draft 2020-12. It equals `schema` if nothing needs a change."""
    root: Schema = to_jsonable_python(schema)
    for node in subschemas(root):
        for rewrite in (_empty_objects, _nullable, _tuples, _flags, _dependencies, _pattern):
            rewrite(node)
    if root != schema:
        root.pop("$schema", None)
    return root


def _empty_objects(node: Schema) -> None:
    """PHP writes an empty object as `[]`."""
    for keyword in (*_NAME_SCHEMAS, "additionalProperties", "items"):
        if node.get(keyword) == []:
            node[keyword] = {}
    if isinstance(properties := node.get("properties"), dict):
        properties.update({name: {} for name, spec in properties.items() if spec == []})


def _nullable(node: Schema) -> None:
    """OpenAPI 3.0 has a flag in place of the type `null`."""
    if node.get("nullable") is not True:
        return
    del node["nullable"]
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


def _pattern(node: Schema) -> None:
    """JavaScript takes some patterns that the validator does not."""
    if isinstance(pattern := node.get("pattern"), str) and not _compiles(pattern):
        portable = _ESCAPE_OR_CLASS.sub(lambda found: _portable(found[0]), pattern)
        if _compiles(portable):
            node["pattern"] = portable


def _portable(token: str) -> str:
    if token in ("[^]", "[]"):
        return r"[\s\S]" if token == "[^]" else r"[^\s\S]"
    if token.startswith("\\"):
        return token[1] if token[1] in "_<>" else token
    # In a class, JavaScript reads `[` as itself, and so a `-` that follows `\w` or its like.
    literal = {"[": r"\[", r"\_": "_"} | {rf"\{c}-": rf"\{c}\-" for c in "wdsWDS"}
    return "[" + re.sub(r"\\[wdsWDS]-|\\.|\[", lambda m: literal.get(m[0], m[0]), token[1:])


@lru_cache(maxsize=1024)
def _compiles(pattern: str) -> bool:
    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        return False
    return True
