"""Converts between the real call in a framework's history and the call as the model made it.

With a fixed list, the model calls `tool_call(name="pay", arguments=...)`, and the framework holds
`pay(...)`. The model must see the first form again. It is made anew from the real call for each
request, so no second copy of the arguments is stored, and a hook's edit or redaction holds.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from palette.session import TOOL_CALL

_ARGUMENTS_KEY = re.compile(r'"arguments"\s*:\s*').search
_IS_SPACED = re.compile(r'\{\s*"(?:[^"\\]|\\.)*": ').match


class RealCall(NamedTuple):
    """A call as the framework is to see it.

    Attributes:
        name: The tool's real name.
        arguments: JSON text if the model's were that, and otherwise a dict.
        words: None if the model made exactly this call. Otherwise a small JSON dict with the name
            that it used, for `as_sent`. `Boundary.as_sent` does not need it.
    """

    name: str
    arguments: Any
    words: dict[str, Any] | None = None


def reworded(sent_name: str, sent: Any, name: str, arguments: Any) -> RealCall:
    """Return the real call, with its arguments as text if the model sent text."""
    text = _as_written(arguments, sent) if isinstance(sent, str) else None
    return RealCall(name, text or arguments, {"name": sent_name})


def as_sent(name: str, arguments: Any, words: Mapping[str, Any]) -> tuple[str, Any]:
    """Return the name and arguments of a call in the history, as the model is to see them."""
    if name == TOOL_CALL:
        return refused_as_sent(arguments, has_tool_call=words["name"] == TOOL_CALL)
    return wrapped(name, arguments) if words["name"] == TOOL_CALL else (words["name"], arguments)


def wrapped(name: str, arguments: Any) -> tuple[str, Any]:
    """Return the call of `tool_call` that means a real call."""
    if not isinstance(arguments, str):
        return TOOL_CALL, {"name": name, "arguments": arguments or {}}
    space = " " if _IS_SPACED(arguments) else ""
    inner = arguments if isinstance(decoded(arguments), dict) and arguments.strip() else "{}"
    return TOOL_CALL, f'{{"name":{space}{_as_text(name)},{space}"arguments":{space}{inner}}}'


def refused_as_sent(refusal: Any, has_tool_call: bool) -> tuple[str, Any]:
    """Return the call that `Boundary.real_call` had turned into a refusal."""
    fields = decoded(refusal)
    if not (isinstance(fields, dict) and isinstance(fields.get("name"), str)):
        return TOOL_CALL, refusal
    arguments = fields.get("arguments") or {}
    arguments = _as_text(arguments) if isinstance(refusal, str) else arguments
    if fields["name"] != TOOL_CALL and has_tool_call and not fields.get("direct"):
        return wrapped(fields["name"], arguments)
    return fields["name"], arguments


def decoded(arguments: Any) -> Any:
    """Return the value of arguments that may be JSON text, or None if that text is broken."""
    with suppress(ValueError, RecursionError):
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments or {}
    return None


def _as_written(arguments: Any, sent: str) -> str:
    """Return the very text of the arguments inside those of a `tool_call`, if it holds them."""
    if key := _ARGUMENTS_KEY(sent):
        with suppress(ValueError):
            value, end = json.JSONDecoder().raw_decode(sent, key.end())
            if _as_text(value) == _as_text(arguments):
                return sent[key.end() : end]
    return _as_text(arguments)


def _as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
