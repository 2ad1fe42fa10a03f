"""Turns a stored request into a state. A request was the whole of format version 1.

A request has some of its unlocks only in the text of results: a definition on a line of its own
after a search, and a last line of names after a program. Those two forms must stay readable.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from palette.manager import TOOL_SEARCH
from palette.providers.replies import Json
from palette.session import TOOL_CALL, Call, State, unwrap

_RUN_CODE = "run_code"
_LOADED = "Now loaded: "
_SCHEMA_LINES = re.compile(r'^\{"name":("(?:[^"\\\n]|\\.)*"),"description":', re.MULTILINE)


class ParsedRequest(NamedTuple):
    """What a request tells of its conversation."""

    listed: list[str]
    """The tools in its list, without the deferred ones."""
    delivered: list[str]
    """The tools that searches have delivered in the provider's own form."""
    results: list[tuple[Call, str]]
    grows: bool = False
    """Whether an unlock adds to its list, which then does not tell how it began."""


def state_of(request: Mapping[str, Any], parse: Callable[[Any], ParsedRequest]) -> Json:
    try:
        listed, delivered, results, grows = parse(request)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise ValueError(
            f"Cannot read this as a request ({error!r}). Pass the arguments of the conversation's "
            "last request, as this class made them. What state() returned goes in state=."
        ) from error
    if TOOL_SEARCH not in listed and _RUN_CODE not in listed:  # it began without a palette
        return State(unlocked=[]).dump()
    named = [name for call, text in results if _is_ours(call) for name in _names_in(text)]
    shown = [name for name in listed if name != TOOL_CALL]
    unlocked = [*dict.fromkeys([*shown, *delivered, *named])]
    order = [*dict.fromkeys([*listed, *delivered])]
    return State(unlocked=unlocked, unlocked_at_start=[] if grows else shown, order=order).dump()


def _is_ours(call: Call) -> bool:
    """Tell whether the result's text can be trusted. That of any other tool may lie."""
    name = call.name
    if name == TOOL_CALL:
        with suppress(ValueError):
            name = unwrap(call.arguments)[0]
    return name in (TOOL_SEARCH, _RUN_CODE)


def _names_in(text: str) -> list[str]:
    """The tools that a result of ours says were loaded."""
    last_line = text.rpartition("\n")[2]
    try:
        loaded = (
            json.loads(last_line.removeprefix(_LOADED)) if last_line.startswith(_LOADED) else []
        )
        return [*map(json.loads, _SCHEMA_LINES.findall(text)), *map(str, loaded)]
    except (ValueError, TypeError):
        return []  # a program printed it, or the host cut it short
