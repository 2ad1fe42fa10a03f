"""Removes the parts of a schema that cost tokens but tell a model nothing."""

import re
from typing import Any
from urllib.parse import unquote

from pydantic_core import to_jsonable_python

from palette.runtime.schema.dialects import Schema, subschemas
from palette.runtime.schema.references import objects_in

_DEFINITIONS = ("$defs", "definitions")
_NOT_A_LETTER = re.compile(r"[\W_]")


def trimmed(schema: Schema) -> Schema:
    """Return a copy without `$schema`, unused definitions, and titles that only repeat a name."""
    root: Schema = to_jsonable_python(schema)
    root.pop("$schema", None)
    root.pop("title", None)
    _drop_unused_definitions(root)
    for node in subschemas(root):
        for keyword in ("properties", *_DEFINITIONS):
            named = node.get(keyword)
            if not isinstance(named, dict):
                continue
            for name, spec in named.items():
                if isinstance(spec, dict) and _letters(spec.get("title")) == _letters(name):
                    del spec["title"]
    return root


def _drop_unused_definitions(root: Schema) -> None:
    tables = {key: root[key] for key in _DEFINITIONS if isinstance(root.get(key), dict)}
    if not tables:
        return
    used: set[tuple[str, str]] = set()
    parts: list[Any] = [{key: value for key, value in root.items() if key not in tables}]
    for part in parts:  # a work list: each definition is appended when it is first referenced
        for node in objects_in(part):
            ref = node.get("$ref", node.get("$dynamicRef"))
            if not isinstance(ref, str):
                continue
            match unquote(ref).split("/"):
                case ["#", table, escaped, *_] if table in tables:
                    name = escaped.replace("~1", "/").replace("~0", "~")
                    if (table, name) not in used:
                        used.add((table, name))
                        parts.append(tables[table].get(name))
                case [start, *_] if start != "#":
                    return  # an anchor or an id could refer to any definition, so keep them all
    for table, definitions in tables.items():
        root[table] = {name: spec for name, spec in definitions.items() if (table, name) in used}
        if not root[table]:
            del root[table]


def _letters(text: object) -> str | None:
    return _NOT_A_LETTER.sub("", text).casefold() if isinstance(text, str) else None
