"""Turns a palette's searches and calls into events, in one process."""

import threading
import time
from collections.abc import Callable, Hashable

from palette import Agent, Palette, SearchResult, Tool, ToolCall, ToolResult
from palette.journal.conversations import Conversations
from palette.journal.events import Call, Catalog, Search, name_hash, storable
from palette.journal.replica import Replica
from palette.journal.tables import GLOBAL
from palette.journal.tenants import Tenants, is_named
from palette.manager import declared_size

_CATALOG_SECONDS = 60


class Recorder:
    """Adds the tenant, conversation and time to each event, and passes it to the replica."""

    def __init__(
        self,
        palette: Palette,
        replica: Replica,
        tenants: Tenants,
        conversation_id: Callable[[Agent], Hashable],
    ) -> None:
        self._palette, self._runtime, self._replica = palette, palette.runtime, replica
        self._tenants, self._conversation_id = tenants, conversation_id
        self._lock = threading.Lock()
        self._conversations = Conversations(replica.was_forgotten)
        self._last_at = 0.0
        self._catalogued: set[str] = set()
        self._catalogued_at = time.monotonic()

    def on_search(self, agent: Agent, result: SearchResult) -> None:
        tenant, id = self._tenants.key(agent), self._conversation_id(agent)
        new_tools = filter(None, (self._runtime.get(name, agent) for name in result.newly_unlocked))
        size = len(result.text.encode(errors="replace")) + sum(map(declared_size, new_tools))
        loaded = [*result.wanted_again, *result.newly_unlocked]
        named = [each.name for each in result.matches] + [each.name for each in result.related]
        named += result.already_loaded
        with self._lock:
            now = self._now()
            conversation = self._conversations.of(agent, tenant, id, now)
            search = Search(
                now,
                tenant,
                conversation.id,
                storable(result.query),
                is_query=not (result.is_by_name or result.is_preview),
                loaded=[*map(storable, loaded)],
                listed=[storable(name) for name in named if name not in loaded],
                bytes=size,
                agent="" if is_named(tenant) else name_hash(agent.id),
            )
            conversation.events.add_search(search)
            self._replica.add(search)
        self._note_catalogs(agent, tenant)

    def on_call(self, call: ToolCall, result: ToolResult) -> None:
        agent, is_pending = call.agent, result.pending is not None
        has_failed = result.is_error and not is_pending
        if has_failed or not (agent and agent.alive and self._palette.loaded):
            return
        tool = self._runtime.get(call.name, agent)
        status = self._palette.explain(agent, call.name).status
        if tool is None or tool.exempt or status == "local":
            return
        tenant, id = self._tenants.key(agent), self._conversation_id(agent)
        with self._lock:
            now = self._now()
            conversation = self._conversations.of(agent, tenant, id, now)
            name, is_baseline = storable(call.name), status == "baseline"
            event = Call(now, tenant, conversation.id, name, is_baseline, is_pending)
            credit = conversation.events.add_call(event)
            # Keep a repeated call of a shared conversation: another worker may have loaded the tool
            # again, and then the call earns credit.
            if credit or conversation.shared_id:
                self._replica.add(event, credit.votes() if credit else ())

    def on_end(self, agent: Agent) -> None:
        with self._lock:
            self._conversations.end(agent)

    def _now(self) -> float:
        """Return a strictly increasing time, because events are ordered by their times."""
        self._last_at = max(time.time(), self._last_at + 1e-6)
        return self._last_at

    def _note_catalogs(self, agent: Agent, tenant: str) -> None:
        """Record which tools exist, at most once a minute for each tenant.

        A report needs the full list to name the tools that no search has found.
        """
        if time.monotonic() - self._catalogued_at > _CATALOG_SECONDS:
            self._catalogued, self._catalogued_at = set(), time.monotonic()
        if tenant in self._catalogued:
            return
        tools: dict[str, list[Tool]] = {}
        with self._runtime.batch():
            for scope in self._runtime.resolver(agent).scopes:
                owner = tenant if scope.owner else GLOBAL
                if owner not in self._catalogued:
                    tools.setdefault(owner, []).extend(scope.tools.values())
        self._catalogued |= {tenant, GLOBAL}
        with self._lock:
            for owner, owned in tools.items():
                self._replica.add(Catalog(self._now(), owner, owned))
