"""Keeps how the model worded a call, while the framework's history holds the real one.

The prompt cache, and a signature on the model's thinking, hold only if the model is shown its own
words again. But if a hook has since edited or redacted the real call, that edit must stay.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from palette.hosts import TOOL_CALL

_ARGUMENTS_KEY = re.compile(r'"arguments"\s*:\s*').search


class RealCall(NamedTuple):
    """A call as the framework is to see it.

    Attributes:
        name: The tool's real name.
        arguments: JSON text if the model's were that, and otherwise a dict.
        words: None if that is what the model said. Otherwise store this small JSON dict with the
            call, and give it to `as_sent` for each later request.
    """

    name: str
    arguments: Any
    words: dict[str, Any] | None = None


def reworded(sent_name: str, sent: Any, name: str, arguments: Any) -> RealCall:
    """Return the real call, with what is needed to get back to the one that was sent."""
    if isinstance(sent, str):
        arguments = _as_written(arguments, sent)
    words: dict[str, Any] = {"name": sent_name}
    if _as_text(as_sent(name, arguments, words)[1]) != _as_text(sent):
        words |= {"arguments": sent, "for": _digest(name, arguments)}
    return RealCall(name, arguments, words)


def as_sent(name: str, arguments: Any, words: Mapping[str, Any]) -> tuple[str, Any]:
    """Return the name and arguments of a call in the history, as the model is to see them."""
    if "for" in words and words["for"] == _digest(name, arguments):
        return words["name"], words["arguments"]
    if words["name"] != TOOL_CALL or name == TOOL_CALL:
        return words["name"], arguments
    if isinstance(arguments, str):
        return TOOL_CALL, f'{{"name":{_as_text(name)},"arguments":{arguments or "{}"}}}'
    return TOOL_CALL, {"name": name, "arguments": arguments}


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


def _digest(name: str, arguments: Any) -> str:
    text = json.dumps([name, arguments], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]
