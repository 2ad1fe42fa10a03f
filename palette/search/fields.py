"""Extracts the searchable text of a tool."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from palette.runtime import Tool, resolve_ref, split_name
from palette.search.text import spaced

MAX_FIELD_CHARS = 10_000
_SUMMARY_CHARS = 500

_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")


class Fields(NamedTuple):
    name: str
    description: str
    parameters: str
    """Names, descriptions and enum values, outermost first, one per line."""
    hints: str


def fields(tool: Tool) -> Fields:
    """Return a tool's searchable text. The name field also has the tool's group and server."""
    title = (tool.annotations or {}).get("title")
    description = f"{tool.description}\n{title}" if isinstance(title, str) else tool.description
    server, short_name = split_name(tool.name)
    origins = dict.fromkeys(filter(None, [(tool.group or "")[:MAX_FIELD_CHARS], server]))
    return Fields(
        name=f"{' '.join(origins)} {short_name}",
        description=description[:MAX_FIELD_CHARS],
        parameters="\n".join(_parameter_text(tool.parameters))[:MAX_FIELD_CHARS],
        hints="\n".join(tool.hints)[:MAX_FIELD_CHARS],
    )


def summary(tool: Tool) -> str:
    """Return a short description of the tool as plain prose, which suits an embedding model."""
    name, description, *_ = fields(tool)
    properties = tool.parameters.get("properties")
    parameters = " ".join(properties if isinstance(properties, dict) else ())
    text = f"{spaced(name)}: {description.strip()[:_SUMMARY_CHARS]} {spaced(parameters)}"
    return text[: 2 * _SUMMARY_CHARS]


def _parameter_text(root: dict[str, Any]) -> Iterator[str]:
    # Read `$defs` only through a `$ref`, because servers attach definitions that are never used.
    followed = {"#"}
    queue: deque[object] = deque([root])
    while queue:
        node = queue.popleft()
        if isinstance(node, list):
            queue += node
        elif isinstance(node, dict):
            choices = node["enum"] if isinstance(node.get("enum"), list) else [node.get("const")]
            yield from (t for t in (node.get("description"), *choices) if isinstance(t, str))
            properties = node.get("properties")
            if isinstance(properties, dict):
                yield from properties
                queue += properties.values()
            queue += [node[key] for key in _NESTED if key in node]
            ref = node.get("$ref")
            if isinstance(ref, str) and ref not in followed:
                followed.add(ref)
                queue.append(resolve_ref(root, ref))
