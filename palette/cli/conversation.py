"""Simulates a conversation through a `Session`, to estimate what its requests would cost.

Only the searches really run. The user's tools are never called.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from palette import Palette, Session, Tool
from palette.cli.billing import (
    ANTHROPIC,
    GEMINI,
    OPENAI,
    Json,
    PromptCache,
    Rules,
    encoded,
    output_cost,
)
from palette.manager import TOOL_SEARCH

TEXT_BYTES = 500
"""The size of each user message, tool result and answer. Both sides of a comparison have them."""


class Assumptions(NamedTuple):
    prompt_bytes: int
    tasks: int
    cached_price: float


class Exchange(NamedTuple):
    """One request, in no provider's format, and its reply."""

    tools: list[Json]
    system: str
    messages: list[str]
    reply: str

    @property
    def size(self) -> int:
        return len(encoded([self.tools, self.system, self.messages]))


class _Conversation:
    def __init__(self, session: Session, prompt_bytes: int) -> None:
        self._session = session
        has_search = any(session.real_name(s.name, None) == TOOL_SEARCH for s in session.schemas())
        self.catalog = session.instructions if has_search else ""
        self._system = self.catalog + "x" * prompt_bytes
        self.messages: list[str] = []
        self.exchanges: list[Exchange] = []

    def model_replies(self, reply: str) -> None:
        tools: list[Json] = [vars(schema) for schema in self._session.schemas()]
        self.exchanges.append(Exchange(tools, self._system, self.messages.copy(), reply))
        self.messages.append(reply)

    def model_calls(self, name: str, arguments: Json) -> None:
        self.model_replies(encoded({"name": name, "arguments": arguments}).decode())

    async def search(self, **arguments: Any) -> None:
        self.model_calls(TOOL_SEARCH, arguments)
        self.messages.append((await self._session.call(TOOL_SEARCH, arguments)).text)


async def play(
    palette: Palette, session: Session, needed: Sequence[Tool], prompt_bytes: int
) -> list[Exchange]:
    """Play one task for each needed tool: load it if it is hidden, call it, and answer."""

    def is_hidden(tool: Tool) -> bool:
        return palette.explain(session.agent, tool.name).status == "hidden"

    conversation, text = _Conversation(session, prompt_bytes), "x" * TEXT_BYTES
    catalog = set(conversation.catalog.split())
    for tool in needed:
        conversation.messages.append(text)
        if is_hidden(tool) and catalog.isdisjoint((tool.name, tool.short_name)):
            await conversation.search(query=query_for(tool))
        if is_hidden(tool):
            await conversation.search(names=[tool.name])
        conversation.model_calls(tool.name, {})
        conversation.messages.append(text)
        conversation.model_replies(text)
    return conversation.exchanges


def cost_of(exchanges: Sequence[Exchange], rules: Rules) -> float:
    """Return the cost in tokens of input, if another conversation has cached the system prompt."""
    cache, body = PromptCache(rules), _BODIES[rules.name]
    cache.bill(body(exchanges[0]._replace(messages=["Another question."])))
    return sum(cache.bill(body(each)).cost + output_cost(each.reply) for each in exchanges)


def query_for(tool: Tool) -> str:
    """Return a query made of the words in a tool's group and name."""
    return f"{tool.group or ''} {tool.short_name}".replace("_", " ").replace("-", " ").strip()


def _anthropic_body(exchange: Exchange) -> Json:
    mark = {"cache_control": {"type": "ephemeral"}}
    system = [{"type": "text", "text": exchange.system, **mark}]
    messages = [{"content": text} for text in exchange.messages]
    return {"tools": exchange.tools, "system": system, "messages": messages, **mark}


def _openai_body(exchange: Exchange) -> Json:
    mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
    system = [{"type": "text", "text": exchange.system, **mark}]
    messages = [{"content": content} for content in (system, *exchange.messages)]
    return {"tools": exchange.tools, "messages": messages}


def _gemini_body(exchange: Exchange) -> Json:
    tools, system, messages, _ = exchange
    return {"tools": tools, "systemInstruction": system, "contents": messages}


_BODIES = {ANTHROPIC.name: _anthropic_body, OPENAI.name: _openai_body, GEMINI.name: _gemini_body}
