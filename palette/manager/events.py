"""Turns the signals of a palette and its runtime into events, for the log and for a trace.

An event is a JSON dict. It names tools and agents and holds the model's queries, but no argument
and no result. `palette.trace.format` lists the kinds.
"""

import hashlib
import json
import logging
import os
import time
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count, takewhile
from secrets import token_hex
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from pydantic_core import to_json

from palette.manager.config import TOOL_SEARCH
from palette.manager.prefixes import Prefix, Prefixes
from palette.manager.results import SearchResult
from palette.manager.scope_index import ScopeIndex
from palette.manager.view import View
from palette.runtime import (
    MAX_NAME_CHARS,
    Agent,
    Pause,
    RequestParts,
    ToolCall,
    ToolResult,
    agent_name,
)

if TYPE_CHECKING:
    from palette.manager.palette import Palette

logger = logging.getLogger("palette")

VERSION = 1
_KEPT_TABLES = 10_000

Event = dict[str, Any]


@dataclass(slots=True)
class _Known:
    """What the earlier events have said of one agent."""

    key: str
    """An id may be used again, or by another process. The key is not."""
    view: object = None
    prefix: Prefix | None = None
    asked_about: object = None


class Events:
    """Reports what a palette's agents do.

    Args:
        palette: The palette.
        write: Takes each event. It may run under the runtime's lock.
        is_wanted: Asked before each event is built.
    """

    def __init__(
        self,
        palette: "Palette",
        write: Callable[[Event], object],
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        self._palette, self._runtime = palette, palette.runtime
        self._write, self._is_wanted = write, is_wanted
        self._known = WeakKeyDictionary[Agent, _Known]()
        self._token, self._serials = token_hex(3), count(1)
        self._prefixes = Prefixes()
        self._table_ids: dict[Hashable, str] = {}
        self._written_tables: set[str] = set()

    def attach(self, undo: ExitStack) -> None:
        """Listen to the signals, and push the cleanup onto `undo`."""
        ours, runtime = self._palette.signals, self._runtime.signals
        for signal, receiver in (
            (runtime.agent_created, self._on_created),
            (runtime.agent_disposed, self._on_disposed),
            (runtime.request_built, self._on_request),
            (runtime.tool_called, self._on_called),
            (runtime.approval_needed, self._on_approval_needed),
            (ours.searched, self._on_searched),
            (ours.unlocked, self._on_unlocked),
            (ours.released, self._on_released),
        ):
            signal.connect(receiver)
            undo.callback(signal.disconnect, receiver)

    def _on_created(self, _: object, agent: Agent) -> None:
        if self._is_wanted():
            self._about(agent)

    def _on_disposed(self, _: object, agent: Agent) -> None:
        if self._is_wanted():
            self._emit("end", agent, {})

    def _on_request(self, _: object, agent: Agent, parts: RequestParts) -> None:
        if self._is_wanted():
            known, owner = self._about(agent), (agent.tenant_key, agent_name(agent.id))
            known.asked_about = None
            self._describe_tools(agent)
            known.prefix, fields = self._prefixes.measure(parts, known.prefix, owner)
            self._emit("request", agent, fields)

    def _on_called(self, _: object, call: ToolCall, result: ToolResult) -> None:
        if not (self._is_wanted() and call.agent):
            return
        fields = {"tool": str(call.name)[:MAX_NAME_CHARS]}
        if not result.pending:
            self._about(call.agent).asked_about = None  # a model may use the call's id again
        if not result.error_code:
            if call.name != TOOL_SEARCH:
                self._emit("call", call.agent, fields)
        elif isinstance(result.exception, Pause):
            self._emit("pause", call.agent, fields)
        elif not result.pending:
            self._describe_tools(call.agent)
            self._emit("call", call.agent, fields | {"error": result.error_code})

    def _on_approval_needed(self, _: object, call: ToolCall) -> None:
        if not (self._is_wanted() and call.agent):
            return
        known, question = self._about(call.agent), (call.id, call.name)
        if known.asked_about != question:  # an adapter asks the guards more than once for a call
            known.asked_about = question
            self._emit("pause", call.agent, {"tool": call.name})

    def _on_searched(self, _: object, agent: Agent, result: SearchResult) -> None:
        if self._is_wanted():
            self._describe_tools(agent)
            fields = {
                "query": result.query,
                "ranked": [each.name for each in result.matches],
                "related": [each.name for each in result.related],
                "already_unlocked": result.already_loaded,
                "unknown": result.unknown,
            }
            self._emit("search", agent, fields)

    def _on_unlocked(self, _: object, agent: Agent, names: list[str]) -> None:
        if self._is_wanted() and self._palette.loaded:
            allow_list = self._palette._loaded().allow_lists[agent]  # noqa: SLF001
            # An earlier receiver may have released them already.
            if unlocked := [name for name in names if name in allow_list.unlocks]:
                by = self._about(allow_list.unlocked_by(unlocked[0])).key
                self._emit("unlock", agent, {"names": unlocked, "by": by})

    def _on_released(self, _: object, agent: Agent, names: list[str]) -> None:
        if self._is_wanted():
            self._emit("release", agent, {"names": names})

    def _emit(self, kind: str, agent: Agent, fields: Event) -> None:
        key = self._about(agent).key
        self._write({"version": VERSION, "time": time.time(), "kind": kind, "agent": key, **fields})

    def _about(self, agent: Agent) -> _Known:
        """Return what is known of an agent. If it is new, report its start and its ancestors'."""
        if known := self._known.get(agent):
            return known
        with self._runtime.batch():
            for each in [*takewhile(lambda a: a not in self._known, agent.lineage())][::-1]:
                self._known[each] = _Known(f"{self._token}-{os.getpid()}-{next(self._serials)}")
                parent = self._known[each.parent].key if each.parent else None
                self._emit("start", each, {"id": each.id, "parent": parent, "tenant": each.tenant})
            return self._known[agent]

    def _describe_tools(self, agent: Agent) -> None:
        """Report what `explain` needs, if it has changed. Agents share a table for each scope."""
        with self._runtime.batch():
            if not (self._palette.loaded and agent.alive):
                return
            view = self._palette._view(agent)  # noqa: SLF001
            rules = view.rules_by_depth()
            tables = [self._table(agent, view, scope, rules) for scope in view.scopes]
            described = tables, [*agent.local_tools]
            if (known := self._about(agent)).view != described:
                known.view = described
                self._emit("view", agent, {"tables": tables, "local": described[1]})

    def _table(self, agent: Agent, view: View, scope: ScopeIndex, rules: Hashable | None) -> str:
        key = scope.unrestricted.inventory.version, frozenset(scope.scope.exempt), rules
        if rules is not None and key in self._table_ids:
            return self._table_ids[key]
        statuses = view.statuses(scope.scope)
        id = hashlib.sha256(to_json(statuses)).hexdigest()[:16]
        if len(self._table_ids) > _KEPT_TABLES:
            self._table_ids, self._written_tables = {}, set()
        self._table_ids[key] = id
        if id not in self._written_tables:
            self._written_tables.add(id)
            self._emit("table", agent, {"table": id, "statuses": statuses})
        return id


def log_events(palette: "Palette") -> Events:
    """Return the events for the `palette` logger, which are built only at the level DEBUG."""

    def write(event: Event) -> None:
        logger.debug("%s", json.dumps(event))

    return Events(palette, write, lambda: logger.isEnabledFor(logging.DEBUG))
