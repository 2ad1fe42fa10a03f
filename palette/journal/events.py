"""The events that the journal records, and the votes that it learns from."""

import hashlib
import re
from dataclasses import dataclass
from typing import NamedTuple

from palette import Tool

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(eq=False)
class Search:
    """One search. Its fields are the columns of its row.

    Attributes:
        is_query: False for a load by name and for a preview. Only a query can get credit.
        loaded: The tools that the search loaded, including any that were already loaded.
        listed: The other tools that the search's result named.
        number: The search's position in its conversation, assigned when its row is written.
        agent: The `name_hash` of the agent's id, if it has no named tenant.
    """

    at: float
    tenant: str
    conversation: str
    query: str
    is_query: bool
    loaded: list[str]
    listed: list[str]
    bytes: int
    number: int = 0
    agent: str | None = ""


@dataclass(frozen=True)
class Call:
    """One call that succeeded, or that awaits approval."""

    at: float
    tenant: str
    conversation: str
    tool: str
    is_baseline: bool = False
    is_pending: bool = False


@dataclass(frozen=True)
class Catalog:
    """The tools that a tenant's searches choose from."""

    at: float
    tenant: str
    tools: list[Tool]


Event = Search | Call | Catalog


class Vote(NamedTuple):
    """Evidence that a query led to a call of a tool in one conversation."""

    at: float
    tenant: str
    conversation: str
    query: str
    tool: str
    is_direct: bool
    """Whether the query's own result loaded or listed the tool."""


def name_hash(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()


def storable(text: str) -> str:
    """Replace the characters that a database rejects."""
    return _UNSTORABLE.sub("\ufffd", text)
