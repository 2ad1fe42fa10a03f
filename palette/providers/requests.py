"""Recovers a session's state from a stored request. Version 1 stored nothing but the request.

Some unlocks appear in a request only as result text: a search result has each definition on its own
line, and a `run_code` result ends with a line of names. Both forms must stay parseable.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from palette.manager import TOOL_SEARCH
from palette.providers.replies import Json
from palette.runtime import DamagedStateError
from palette.session import TOOL_CALL, Call, State, unwrap

_RUN_CODE = "run_code"
_LOADED = "Now loaded: "
_SCHEMA_LINES = re.compile(r'^\{"name":("(?:[^"\\\n]|\\.)*"),"description":', re.MULTILINE)


class ParsedRequest(NamedTuple):
    """The facts about a conversation that can be read from one of its requests."""

    listed: list[str]
    """The tools in its list, without the deferred ones."""
    delivered: list[str]
    """The tools that searches have delivered in the provider's native form."""
    results: list[tuple[Call, str]]
    grows: bool = False
    """Whether unlocks are appended to the list. If so, the first list cannot be recovered."""


def state_of(request: Mapping[str, Any], parse: Callable[[Any], ParsedRequest]) -> Json:
    """Return the state of a request's conversation. `parse` reads the provider's format."""
    try:
        listed, delivered, results, grows = parse(request)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise DamagedStateError(
            f"Cannot read this as a request ({error!r}). Pass the arguments of the conversation's "
            "last request, as this class made them. What state() returned goes in state=."
        ) from error
    if TOOL_SEARCH not in listed and _RUN_CODE not in listed:  # it began without a palette
        return State(unlocked=[]).dump()
    named = [name for call, text in results if _is_trusted(call) for name in _names_in(text)]
    shown = [name for name in listed if name != TOOL_CALL]
    unlocked = [*dict.fromkeys([*shown, *delivered, *named])]
    order = [*dict.fromkeys([*listed, *delivered])]
    return State(unlocked=unlocked, unlocked_at_start=[] if grows else shown, order=order).dump()


def _is_trusted(call: Call) -> bool:
    """Tell whether a call is a search or a program. Any other tool's text could fake an unlock."""
    name = call.name
    if name == TOOL_CALL:
        with suppress(ValueError):
            name = unwrap(call.arguments)[0]
    return name in (TOOL_SEARCH, _RUN_CODE)


def _names_in(text: str) -> list[str]:
    """Return the tools that the result of a search or a program reports as unlocked."""
    last_line = text.rpartition("\n")[2]
    try:
        loaded = (
            json.loads(last_line.removeprefix(_LOADED)) if last_line.startswith(_LOADED) else []
        )
        return [*map(json.loads, _SCHEMA_LINES.findall(text)), *map(str, loaded)]
    except (ValueError, TypeError):
        return []  # a program printed it, or the host cut it short
