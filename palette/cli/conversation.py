"""Simulates a conversation through a `Session`, to estimate what its requests would cost.

Only the searches really run. The user's tools are never called.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from palette import Palette, Session, Tool
from palette.manager import TOOL_SEARCH

TEXT_BYTES = 500
"""The size of each user message, tool result and answer. Both sides of a comparison have them."""


class Assumptions(NamedTuple):
    prompt_bytes: int
    tasks: int
    cached_price: float


class Usage(NamedTuple):
    requests: int
    bytes: int
    cost: float
    """The cost with prompt caching, where an uncached byte costs 1."""


class _Conversation:
    """Adds up the size and cost of a conversation's requests.

    A request consists of the tools, the system prompt and the messages, in that order. The prefix
    that it shares with the previous request counts as cached.
    """

    def __init__(self, session: Session, assumptions: Assumptions) -> None:
        self._session, self._cached_price = session, assumptions.cached_price
        has_search = any(schema.name == TOOL_SEARCH for schema in session.schemas())
        self.catalog = session.instructions if has_search else ""
        self._history = [_encoded("x" * assumptions.prompt_bytes + self.catalog)]
        self._previous = self._request()  # assume that earlier conversations cached this prefix
        self.usage = Usage(0, 0, 0)

    def add(self, role: str, content: Any) -> None:
        self._history.append(_encoded({"role": role, "content": content}))

    def model_replies(self, content: Any) -> None:
        request, cached = self._request(), 0
        for earlier, item in zip(self._previous, request, strict=False):
            if earlier != item:
                break
            cached += len(item)
        size = sum(map(len, request))
        cost = size - cached * (1 - self._cached_price)
        self.usage = Usage(self.usage.requests + 1, self.usage.bytes + size, self.usage.cost + cost)
        self._previous = request
        self.add("assistant", content)

    async def search(self, **arguments: Any) -> None:
        self.model_replies({"name": TOOL_SEARCH, "arguments": arguments})
        self.add("tool", (await self._session.call(TOOL_SEARCH, arguments)).text)

    def _request(self) -> list[bytes]:
        return [*(_encoded(vars(schema)) for schema in self._session.schemas()), *self._history]


async def play(
    palette: Palette, session: Session, needed: Sequence[Tool], assumptions: Assumptions
) -> Usage:
    """Play one task for each needed tool: load it if it is hidden, call it, and answer."""

    def is_hidden(tool: Tool) -> bool:
        return palette.explain(session.agent, tool.name).status == "hidden"

    conversation, text = _Conversation(session, assumptions), "x" * TEXT_BYTES
    catalog = set(conversation.catalog.split())
    for tool in needed:
        conversation.add("user", text)
        if is_hidden(tool) and catalog.isdisjoint((tool.name, tool.short_name)):
            await conversation.search(query=query_for(tool))
        if is_hidden(tool):
            await conversation.search(names=[tool.name])
        conversation.model_replies({"name": tool.name, "arguments": {}})
        conversation.add("tool", text)
        conversation.model_replies(text)
    return conversation.usage


def query_for(tool: Tool) -> str:
    """Return a query made of the words in a tool's group and name."""
    return f"{tool.group or ''} {tool.short_name}".replace("_", " ").replace("-", " ").strip()


def _encoded(item: object) -> bytes:
    return json.dumps(item, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
