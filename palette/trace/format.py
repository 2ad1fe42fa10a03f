"""The lines of a trace. Each is one JSON object, and several processes may append to one file."""

from typing import Literal, NotRequired

from pydantic import FiniteFloat
from typing_extensions import TypedDict

START_OF_LINE = b'{"version":'


class Event(TypedDict):
    """One line. A reader ignores keys that it does not know."""

    version: int
    time: FiniteFloat
    kind: Literal[
        "start", "end", "request", "search", "unlock", "release", "call", "pause", "view", "table"
    ]
    agent: str
    """The agent's key, which unlike its id is never used again."""

    # start
    id: NotRequired[str]
    parent: NotRequired[str | None]
    tenant: NotRequired[str | None]

    # request
    bytes: NotRequired[int]
    tools: NotRequired[int]
    messages: NotRequired[int]
    diverges_in: NotRequired[str]
    """The part, and then the item in it, from which it no longer extends the request before."""
    diverges_at: NotRequired[int]

    # search
    query: NotRequired[str]
    ranked: NotRequired[list[str]]
    related: NotRequired[list[str]]
    already_unlocked: NotRequired[list[str]]
    unknown: NotRequired[list[str]]

    # unlock and release
    names: NotRequired[list[str]]
    by: NotRequired[str]
    """The key of the agent that asked for the tools: this one, or a descendant."""
    widened: NotRequired[list[str]]
    """The names of the ancestors that gained the tools too. Only a reader adds this."""

    # call and pause
    tool: NotRequired[str]
    error: NotRequired[str]

    # view: what the agent has before any unlock
    tables: NotRequired[list[str]]
    """One for each of its scopes, nearest first."""
    local: NotRequired[list[str]]

    # table: the tools of one scope by status, written once for all the agents that share it
    table: NotRequired[str]
    statuses: NotRequired[dict[str, list[str]]]
