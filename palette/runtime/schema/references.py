"""Resolves the `$ref`s within one schema, and refuses those that are too costly to validate."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

MAX_REF_TARGETS = 5_000
MAX_REF_CHAIN = 100
MAX_RULES_FOR_A_VALUE = 20_000

_APPLIED_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")


def resolve_ref(root: dict[str, Any], ref: str) -> Any:
    """Return the part of `root` that a `$ref` such as `#/$defs/Name` points at, or None."""
    start, *steps = unquote(ref).split("/")
    node: Any = root if start == "#" else None
    for step in steps:
        if isinstance(node, list):
            node = node[int(step)] if step.isdecimal() and int(step) < len(node) else None
        elif isinstance(node, dict):
            node = node.get(step.replace("~1", "/").replace("~0", "~"))
        else:
            return None
    return node


def check_references(root: dict[str, Any]) -> None:
    """Raise ValueError for a schema on which the validator would hang, or run out of memory."""
    counted: dict[int, int] = {}

    def rules(node: Any, chain: int) -> int:
        """Count the schemas that one value is checked against, with every `$ref` expanded."""
        if not isinstance(node, dict):
            return 0
        if chain > MAX_REF_CHAIN:
            raise ValueError(f"its $refs go in a circle, or in a chain of over {MAX_REF_CHAIN}")
        if id(node) not in counted:
            counted[id(node)] = 1 + sum(rules(part, chain + 1) for part in _in_place(root, node))
        return counted[id(node)]

    objects = [*objects_in(root)]
    targets = {node["$ref"] for node in objects if isinstance(node.get("$ref"), str)}
    if len(targets) > MAX_REF_TARGETS:
        raise ValueError(f"its $refs have over {MAX_REF_TARGETS:,} targets")
    if any(rules(node, 0) > MAX_RULES_FOR_A_VALUE for node in objects):
        raise ValueError(f"its $refs expand to over {MAX_RULES_FOR_A_VALUE:,} rules for one value")


def _in_place(root: dict[str, Any], node: dict[str, Any]) -> Iterator[Any]:
    """Yield the schemas that apply to the same value as `node`, not to that value's children."""
    ref = node.get("$ref")
    if isinstance(ref, str):
        yield resolve_ref(root, ref)
    for keyword in _APPLIED_IN_PLACE:
        part = node.get(keyword)
        yield from part if isinstance(part, list) else [part]


def objects_in(root: Any) -> Iterator[dict[str, Any]]:
    """Yield every JSON object in `root`, whether or not it is a schema."""
    nodes: list[Any] = [root]
    for node in nodes:  # a work list: children are appended below
        if isinstance(node, dict):
            yield node
            nodes += node.values()
        elif isinstance(node, list):
            nodes += node
