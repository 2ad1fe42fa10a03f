"""The plugin. It hears of searches and calls by signals, and answers through `Palette.boost`."""

import json
import re
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from functools import lru_cache
from os import PathLike
from typing import Self

from palette import Agent, Palette, SearchResult, Tool, ToolCall, ToolResult
from palette.journal.credit import Conversation
from palette.journal.database import Database
from palette.journal.learning import Lesson, Lessons
from palette.journal.tables import GLOBAL, calls, catalogs, searches
from palette.journal.writer import Unwritten, Writer
from palette.manager import declared_size

MAX_CONVERSATIONS = 10_000
_CATALOG_SECONDS = 60
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Journal:
    """Records a palette's searches and the tools then called, and learns from them.

    It is open from the start. Use it in a `with` block, or call `close`.

    Args:
        palette: The palette.
        where: A file's path for SQLite, or a `postgresql://` URL for many workers.
        learn: Whether past queries lift the tools that they led to.
        tenant: Gives an agent's tenant. A search teaches only agents of the same one. By default,
            and where it gives None, those are the agents below the same owners of tools.
        keep_days: How long a search is kept.
        conversation: Gives the id of an agent's conversation, if one conversation has an agent for
            each request. A call can then be credited to a search of an earlier agent.

    Raises:
        ValueError: `where` is no journal, or one of a later release.
    """

    def __init__(
        self,
        palette: Palette,
        where: str | PathLike[str],
        learn: bool = True,
        tenant: Callable[[Agent], object] | None = None,
        keep_days: float = 90,
        *,
        conversation: Callable[[Agent], Hashable] | None = None,
    ) -> None:
        if not keep_days > 0:
            raise ValueError(f"keep_days must be above 0, not {keep_days!r}.")
        self._palette, self._runtime = palette, palette.runtime
        self._tenant, self._conversation_id, self._learns = tenant, conversation, learn
        self._lock = threading.Lock()
        self._lessons = Lessons()
        self._conversations: dict[Hashable, Conversation] = {}
        self._catalogued: set[str] = set()
        self._catalogued_at = time.monotonic()
        self._writer = Writer(Database(where), keep_days, self._take_lessons if learn else None)
        self._undo = ExitStack()
        self._undo.callback(self._writer.close)
        self._undo.enter_context(palette.signals.searched.connected_to(self._on_search))
        self._undo.enter_context(self._runtime.signals.tool_called.connected_to(self._on_call))
        self._undo.enter_context(self._runtime.signals.agent_disposed.connected_to(self._on_end))
        if learn:
            self._undo.enter_context(palette.boost(self._boosts))

    def forget(self, tenant: object) -> None:
        """Delete a tenant's rows, and what every worker has learnt from them.

        Args:
            tenant: What `tenant=` gives for its agents, or else the agent that owns its tools, or
                that agent's id.

        Raises:
            OSError: The database cannot be reached.
        """
        name = _name_of(tenant)
        with self._lock:  # or their next calls would write its queries again
            for key, conversation in [*self._conversations.items()]:
                if name in json.loads(conversation.tenant):
                    del self._conversations[key]
        self._writer.forget(name)

    def close(self) -> None:
        """Stop recording and learning, and write what is left."""
        self._undo.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _key(self, agent: Agent) -> str:
        if self._tenant and (tenant := self._tenant(agent)) is not None:
            return _as_key(_name_of(tenant))
        if agent.tenant_key:
            return _as_key(*reversed(agent.tenant_key))
        # A root that shares tools with its descendants stands for a tenant, and searches as one.
        scopes = self._runtime.resolver(agent).scopes
        return _as_key(*(scope.owner.id for scope in scopes if scope.owner and scope.inherited))

    def _conversation(self, agent: Agent, tenant: str) -> Conversation:
        id = self._conversation_id(agent) if self._conversation_id else None
        key = agent if id is None else (tenant, id)
        with self._lock:
            found = self._conversations.pop(key, None)
            if found is None or found.tenant != tenant:
                found = Conversation(tenant)
            self._conversations[key] = found
            if len(self._conversations) > MAX_CONVERSATIONS:
                del self._conversations[next(iter(self._conversations))]
        return found

    def _boosts(self, agent: Agent, query: str) -> dict[str, float]:
        try:
            key = self._key(agent)
        except Exception:  # the search's receiver meets the same error, which is then logged
            return {}
        with self._lock:
            return self._lessons.boosts(key, query)

    def _on_search(self, _: Palette, agent: Agent, result: SearchResult) -> None:
        conversation = self._conversation(agent, key := self._key(agent))
        with self._lock:
            number = conversation.searched(result)
        loaded = [self._runtime.get(name, agent) for name in result.newly_unlocked]
        previewed = [each.name for each in result.matches if not each.enabled]
        row = {
            "at": time.time(),
            "tenant": key,
            "conversation": conversation.id,
            "number": number,
            "query": _storable(result.query),
            "is_query": not (result.is_by_name or result.is_preview),
            "loaded": [*result.wanted_again, *result.newly_unlocked],
            "listed": previewed + [each.name for each in result.related],
            "bytes": len(result.text.encode(errors="replace"))
            + sum(map(declared_size, filter(None, loaded))),
        }
        self._writer.add(searches, row)
        self._note_catalog(agent, key)

    def _on_end(self, _: object, agent: Agent) -> None:
        with self._lock:
            self._conversations.pop(agent, None)

    def _on_call(self, _: object, call: ToolCall, result: ToolResult) -> None:
        agent, name = call.agent, call.name
        if not (agent and agent.alive and self._palette.loaded) or result.is_error:
            return
        conversation = self._conversation(agent, key := self._key(agent))
        if name in conversation.called:
            return
        tool, status = self._runtime.get(name, agent), self._palette.explain(agent, name).status
        if tool is None or tool.exempt or status == "local":
            return
        row = {"at": time.time(), "tenant": key, "conversation": conversation.id}
        row |= {"tool": _storable(name), "number": None, "query": None, "is_direct": False}
        with self._lock:
            credited = conversation.credit(name, needed_finding=status != "baseline")
            for query in credited:
                text = _storable(query.result.query)
                lesson = Lesson(key, text, _storable(name), query.offered(name))
                self._writer.add(calls, {**row, **lesson._asdict(), "number": query.number})
                if self._learns:
                    self._lessons.add(lesson)
        if not credited:
            self._writer.add(calls, row)

    def _note_catalog(self, agent: Agent, key: str) -> None:
        """A report can name the tools that no search has found only if it knows them all."""
        if time.monotonic() - self._catalogued_at > _CATALOG_SECONDS:
            self._catalogued, self._catalogued_at = set(), time.monotonic()
        if key in self._catalogued:
            return
        tools: dict[str, list[Tool]] = {}
        with self._runtime.batch():
            for scope in self._runtime.resolver(agent).scopes:
                owner = key if scope.owner else GLOBAL
                if owner not in self._catalogued:
                    tools.setdefault(owner, []).extend(scope.tools.values())
        self._catalogued |= {key, GLOBAL}
        for owner, some in tools.items():
            self._writer.add(catalogs, {"tenant": owner, "at": time.time(), "tools": some})

    def _take_lessons(self, lessons: list[Lesson], is_afresh: bool, unwritten: Unwritten) -> None:
        if not is_afresh:
            for lesson in lessons:
                with self._lock:
                    self._lessons.add(lesson)
            return
        fresh = Lessons()
        for lesson in lessons:
            fresh.add(lesson)
        with self._lock:
            for lesson in unwritten():
                fresh.add(lesson)
            self._lessons = fresh


def _name_of(tenant: object) -> str:
    return tenant.id if isinstance(tenant, Agent) else str(tenant)


@lru_cache(maxsize=1024)
def _as_key(*names: str) -> str:
    return json.dumps(names)


def _storable(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)
