"""Tracks the conversations that are in progress on this worker process."""

import hashlib
import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from uuid import UUID, uuid4

from palette import Agent
from palette.journal.credit import Conversation

MAX_CONVERSATIONS = 10_000


@dataclass
class LiveConversation:
    """What this worker has seen of a conversation.

    Attributes:
        shared_id: The id that all workers use for the conversation, if the host supplied one.
        local_id: A random id, used when there is no `shared_id`.
    """

    tenant: str
    started_at: float
    shared_id: str | None
    local_id: str = field(default_factory=lambda: uuid4().hex)
    events: Conversation = field(default_factory=Conversation)

    @property
    def id(self) -> str:
        return self.shared_id or self.local_id


class Conversations:
    """An LRU cache of conversations, keyed by the host's conversation id, or else by agent.

    It is not thread-safe, so the caller must hold a lock.
    """

    def __init__(self, was_forgotten: Callable[[str, float], bool]) -> None:
        self._was_forgotten = was_forgotten
        self._live: dict[Hashable, LiveConversation] = {}

    def of(self, agent: Agent, tenant: str, id: Hashable, now: float) -> LiveConversation:
        """Return the agent's conversation, or a new one if its tenant changed or was forgotten."""
        key = agent if id is None else (tenant, id)
        found = self._live.pop(key, None)
        if not found or found.tenant != tenant or self._was_forgotten(tenant, found.started_at):
            found = LiveConversation(tenant, now, _shared_id(tenant, id))
        self._live[key] = found
        if len(self._live) > MAX_CONVERSATIONS:
            del self._live[next(iter(self._live))]
        return found

    def end(self, agent: Agent) -> None:
        self._live.pop(agent, None)


def _shared_id(tenant: str, id: Hashable) -> str | None:
    """Return a hash of the id, or None if the id is an object that only this process knows."""
    parts = id if isinstance(id, tuple) else (id,)
    if not all(isinstance(part, str | int | UUID) for part in parts):
        return None
    return hashlib.sha256(json.dumps([tenant, *map(str, parts)]).encode()).hexdigest()[:32]
