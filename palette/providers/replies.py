"""Reads replies and requests, whether they hold an SDK's objects or plain dicts."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from palette.runtime import ToolResult

Json = dict[str, Any]

_PARSED = ("parsed", "parsed_arguments", "parsed_output")


NO_REPLY = "(No reply.)"
"""Stands for an empty reply, which providers reject in a history."""


def stopped_by(reason: object) -> ToolResult:
    """Return the error result for a call whose reply did not end with the expected stop reason."""
    why = f"stopped with {reason!s:.60}" if reason else "does not say why it stopped"
    return ToolResult.error("failed", f"The reply {why}, so the call did not run. Call again.")


def field(owner: Any, name: str) -> Any:
    return owner.get(name) if isinstance(owner, Mapping) else getattr(owner, name, None)


def as_sent(part: Any) -> Json:
    """Return a part of a reply as a dict, with only the keys that the provider sent."""
    if isinstance(part, Mapping):
        return _without_parsed(dict(part))
    options = {"exclude": getattr(part, "__api_exclude__", None), "warnings": False}
    return _without_parsed(
        part.model_dump(mode="json", by_alias=True, exclude_unset=True, **options)
    )


def _without_parsed(part: Json) -> Json:
    """Remove the keys that the SDKs' `parse()` adds, because the APIs reject them."""
    kept = {key: value for key, value in part.items() if key not in _PARSED}
    if isinstance(kept.get("function"), Mapping):
        kept["function"] = _without_parsed(kept["function"])
    for key in ("content", "tool_calls"):
        if isinstance(kept.get(key), list):
            kept[key] = [_without_parsed(p) if isinstance(p, dict) else p for p in kept[key]]
    return kept


def blocks(content: Any, kind: str) -> Iterator[Any]:
    """Return the blocks of one type in a message's content, which may be a plain string."""
    parts: Iterable[Any] = () if isinstance(content, str | None) else content
    return (part for part in parts if field(part, "type") == kind)


def text_of(content: Any) -> str:
    if isinstance(content, str | None):
        return content or ""
    return "\n".join(field(part, "text") or "" for part in content)


def resendable(arguments: Any) -> str:
    """Return a call's arguments as JSON text, or "{}" if they are not a valid JSON object.

    Many servers parse the arguments in a history, and reject the request if that fails.
    """
    with suppress(ValueError, TypeError):
        text = arguments if isinstance(arguments, str) else to_json(arguments).decode()
        if isinstance(from_json(text, allow_inf_nan=False), dict):
            return text
    return "{}"


def set_ids(items: Iterable[Json], key: str, ids: list[str]) -> None:
    """Give each call, or each result, of a turn its id."""
    for item, id in zip(items, ids, strict=True):
        item[key] = id
