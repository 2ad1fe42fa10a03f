"""Reads format version 1: a provider's last request, and the record in a framework's history.

These readers are frozen. A request holds its unlocks in prose, so three wordings of `text.py`
must stay as they are: the `<tool_guide>` tags, the line of a schema, and the line of `LOADED`.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from palette.manager import TOOL_SEARCH, Palette
from palette.runtime import Agent, ToolSchema
from palette.session.dispatch import unwrap
from palette.session.listing import Listing, PromptPrefix
from palette.session.names import TOOL_CALL
from palette.session.session import Session
from palette.session.state import write_state
from palette.session.text import LOADED

_GUIDE = re.compile(r"<tool_guide>\n.*\n</tool_guide>", re.DOTALL)
_SCHEMA_LINES = re.compile(r'^\{"name":("(?:[^"\\\n]|\\.)*"),"description":', re.MULTILINE)


class ParsedRequest(NamedTuple):
    """What a request tells of its conversation."""

    system: str
    listed: list[ToolSchema]
    """The tools that it declared, deferred or not."""
    loaded: list[str]
    calls: list[tuple[str, Any, str]]
    """The name, the arguments and the result's text of each call."""


def resume_request(
    palette: Palette, agent: Agent | str, listing: Listing, request: ParsedRequest
) -> Session:
    """A session that goes on from `request`, with its very instructions and list."""
    listed = {schema.name: schema for schema in request.listed}
    guide = _GUIDE.search(request.system)
    fresh = Session(palette, agent, listing=listing)
    if TOOL_SEARCH not in listed and not guide:  # it began without a palette
        return fresh
    names = [*request.loaded]
    for name, arguments, result in request.calls:
        if name == TOOL_CALL:
            with suppress(ValueError):
                name = unwrap(arguments)[0]
        tool = palette.runtime.get(name, agent)
        if name == TOOL_SEARCH or (tool and tool.exempt):  # any other tool's text may lie
            names += _names_in(result)
    state = write_state([name for name in dict.fromkeys(names) if name != TOOL_CALL])
    prefix = PromptPrefix(guide[0] if guide else fresh.instructions, listed)
    return Session(palette, agent, state=state, listing=listing, prefix=prefix)


def state_of_record(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """The state in a history's `palette` record, which in version 1 held only the unlocks."""
    return record if "version" in record else write_state(record["unlocked"])


def _names_in(text: str) -> list[str]:
    """The tools that a result of ours says were loaded."""
    last_line = text.rpartition("\n")[2]
    try:
        listed = json.loads(last_line.removeprefix(LOADED)) if last_line.startswith(LOADED) else []
        return [*map(json.loads, _SCHEMA_LINES.findall(text)), *map(str, listed)]
    except (ValueError, TypeError):
        return []  # a program printed it, or the host cut it short
