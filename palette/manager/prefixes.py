"""Measures requests, and finds where one stops extending the one before it.

A prompt cache holds a prefix of the tools, the system prompt and the messages, in that order.
"""

import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from pydantic_core import to_json

from palette.runtime import RequestParts

_KEPT_CONVERSATIONS = 10_000
_CACHE_MARK = re.compile(rb',?"cache_control":\{[^{}]*\}')
"""A host moves its marks from one request to the next, and that loses nothing."""


class Prefix(NamedTuple):
    """A hash of each item of a request. They stay in memory, as a short text could be guessed."""

    tools: list[int]
    system: list[int]
    messages: list[int]


class Prefixes:
    """The latest request of each agent and conversation."""

    def __init__(self) -> None:
        self._by_opening: dict[Hashable, Prefix] = {}

    def measure(
        self, parts: RequestParts, before: Prefix | None, owner: Hashable
    ) -> tuple[Prefix, dict[str, Any]]:
        """Return a request's prefix, and the fields of its event.

        Args:
            parts: The request.
            before: The agent's previous request, if it has made one.
            owner: Tells apart the conversations of different tenants and kinds of agent.
        """
        tools, system, messages = parts()
        texts = [_as_json(part or ()) for part in (tools, system, messages)]
        prefix = Prefix(*([*map(hash, part)] for part in texts))
        fields: dict[str, Any] = {
            "bytes": sum(len(text) for part in texts for text in part),
            "tools": len(tools),
        }
        if messages is not None:
            fields["messages"] = len(messages)
        earlier = self._swap(owner, prefix)
        # A conversation's next run has a new agent, and is known by its first two messages.
        if not before and earlier and len(earlier.messages) < len(prefix.messages):
            before = earlier
        return prefix, fields | (_divergence(before, prefix) if before else {})

    def _swap(self, owner: Hashable, prefix: Prefix) -> Prefix | None:
        if len(prefix.messages) < 2:
            return None
        opening = owner, *prefix.messages[:2]
        earlier, self._by_opening[opening] = self._by_opening.pop(opening, None), prefix
        if len(self._by_opening) > _KEPT_CONVERSATIONS:
            del self._by_opening[next(iter(self._by_opening))]
        return earlier


def _as_json(items: Sequence[Any]) -> list[bytes]:
    texts = (to_json(item, fallback=str, bytes_mode="base64") for item in items)
    return [_CACHE_MARK.sub(b"", text) for text in texts]


def _divergence(before: Prefix, now: Prefix) -> dict[str, Any]:
    """Return the first item that differs. Only the messages may grow, as nothing follows them."""
    now = now._replace(messages=now.messages[: len(before.messages)])
    for part, old, new in zip(Prefix._fields, before, now, strict=True):
        if old != new:
            differing = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
            return {"diverges_in": part, "diverges_at": next(differing, min(len(old), len(new)))}
    return {}
