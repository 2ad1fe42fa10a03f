"""Converts between the real call in a framework's history and the model's original call.

With a fixed list, the model calls `tool_call(name="pay", arguments=...)`, but the framework stores
`pay(...)`. Later requests must show the model its original call. That call is rebuilt from the real
call for each request. No second copy of the arguments is stored, so a hook that edits or redacts
the history also changes what the model sees.
"""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from palette.session import TOOL_CALL

_ARGUMENTS_KEY = re.compile(r'"arguments"\s*:\s*').search
_IS_SPACED = re.compile(r'\{\s*"(?:[^"\\]|\\.)*": ').match


class RealCall(NamedTuple):
    """A call as the framework is to see it.

    Attributes:
        name: The tool's real name.
        arguments: JSON text if the model sent text, and otherwise a dict.
    """

    name: str
    arguments: Any


def rewritten_call(sent: Any, name: str, arguments: Any) -> RealCall:
    """Return the real call, with its arguments as text if the model sent text."""
    text = _as_written(arguments, sent) if isinstance(sent, str) else None
    return RealCall(name, text or arguments)


def wrapped(name: str, arguments: Any) -> tuple[str, Any]:
    """Wrap a real call in `tool_call`. Arguments that are JSON text keep their spacing."""
    if not isinstance(arguments, str):
        return TOOL_CALL, {"name": name, "arguments": arguments or {}}
    space = " " if _IS_SPACED(arguments) else ""
    inner = arguments if isinstance(decoded(arguments), dict) and arguments.strip() else "{}"
    return TOOL_CALL, f'{{"name":{space}{_as_text(name)},{space}"arguments":{space}{inner}}}'


def refused_as_sent(refusal: Any, has_tool_call: bool) -> tuple[str, Any]:
    """Rebuild the model's original call from the refusal that `Step.real_call` made of it."""
    fields = decoded(refusal)
    if not (isinstance(fields, dict) and isinstance(fields.get("name"), str)):
        return TOOL_CALL, refusal
    arguments = fields.get("arguments") or {}
    arguments = _as_text(arguments) if isinstance(refusal, str) else arguments
    if fields["name"] != TOOL_CALL and has_tool_call and not fields.get("direct"):
        return wrapped(fields["name"], arguments)
    return fields["name"], arguments


def decoded(arguments: Any) -> Any:
    """Return arguments as a value, parsing them if they are JSON text. Return None if invalid."""
    with suppress(ValueError, RecursionError):
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments or {}
    return None


def _as_written(arguments: Any, sent: str) -> str:
    """Return `arguments` as JSON text, copied verbatim from `sent` if it has the same value."""
    if key := _ARGUMENTS_KEY(sent):
        with suppress(ValueError):
            value, end = json.JSONDecoder().raw_decode(sent, key.end())
            if _as_text(value) == _as_text(arguments):
                return sent[key.end() : end]
    return _as_text(arguments)


def _as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
