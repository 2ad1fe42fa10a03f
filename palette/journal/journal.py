"""The `Journal` plugin, which observes searches and calls, and boosts tools in later searches.

The `Recorder` turns the palette's signals into events. The `Replica` queues those events in memory,
and the `Writer`'s thread synchronises the replica with the database. Writing a call produces votes,
and votes update the `Lessons`. The lessons affect the ranking through `Palette.boost`.
"""

import atexit
import os
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import NamedTuple, Self

from palette import Agent, Palette, SearchResult, ToolCall, ToolResult
from palette.database import Where
from palette.journal.recorder import Recorder
from palette.journal.tenants import Tenants
from palette.journal.writer import Writer


class _Worker(NamedTuple):
    """The parts of a journal that cannot be shared between processes."""

    writer: Writer
    recorder: Recorder


class Journal:
    """Records a palette's searches and the tools then called, and learns from them.

    It is open from the start. Use it in a `with` block, or call `close`.

    Args:
        palette: The palette.
        where: A file's path for SQLite, or a PostgreSQL URL for many workers. The URL may be the
            application's own SQLAlchemy URL, whatever its driver.
        learn: Whether to boost the tools that similar past queries led to.
        tenant: A function that returns an agent's tenant, in place of `Agent.tenant`. What is
            learnt from a search affects only agents of the same tenant.
        keep_days: How many days a search is kept.
        conversation: A function that returns the id of an agent's conversation, for hosts that
            create an agent for each request. A call can then be credited to an earlier agent's
            search. If the id is a string, an integer, a UUID or a tuple of those, that search may
            also have run on another worker process.

    Raises:
        ValueError: `where` is not a journal, or was written by a later release.
    """

    def __init__(
        self,
        palette: Palette,
        where: Where,
        learn: bool = True,
        tenant: Callable[[Agent], object] | None = None,
        keep_days: float = 90,
        *,
        conversation: Callable[[Agent], Hashable] | None = None,
    ) -> None:
        if not keep_days > 0:
            raise ValueError(f"keep_days must be above 0, not {keep_days!r}.")
        self._palette, self._where, self._keep_days = palette, where, keep_days
        self._tenants = Tenants(palette.runtime, tenant)
        self._conversation_id = conversation or (lambda agent: None)
        self._workers = {os.getpid(): self._start_worker()}
        signals = palette.runtime.signals
        self._undo = ExitStack()
        self._undo.callback(self._stop_worker)
        atexit.register(self._stop_worker)  # an application that opens it on import never closes it
        self._undo.callback(atexit.unregister, self._stop_worker)
        self._undo.enter_context(palette.signals.searched.connected_to(self._on_search))
        self._undo.enter_context(signals.tool_called.connected_to(self._on_call))
        self._undo.enter_context(signals.agent_disposed.connected_to(self._on_end))
        if learn:
            self._undo.enter_context(palette.boost(self._boosts))

    def forget(self, tenant: object) -> int:
        """Delete a tenant's rows, and what every worker has learnt from them.

        Other workers follow within about two seconds, and never write back the tenant's queries.

        Args:
            tenant: The tenant's name, or the tenant's agent. An agent that was created without
                `tenant=` covers itself and all its descendants, and so does that agent's id.

        Returns:
            The number of deleted rows.

        Raises:
            OSError: The database cannot be reached.
            ValueError: The agent inherits its tenant from an ancestor, or an earlier release may
                have stored its searches among those of other agents.
        """
        names, shared_key = self._tenants.names(tenant), self._tenants.shared_key(tenant)
        return self._worker.writer.forget(names, shared_key)

    def close(self) -> None:
        """Stop recording and learning, and write the events that are still queued."""
        self._undo.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def _worker(self) -> _Worker:
        """This process's worker. A fork does not copy threads, so a child starts its own."""
        if (pid := os.getpid()) not in self._workers:
            started = self._start_worker()
            if self._workers.setdefault(pid, started) is not started:  # another thread won the race
                started.writer.close()
        return self._workers[pid]

    def _start_worker(self) -> _Worker:
        writer = Writer(self._where, self._keep_days)
        recorder = Recorder(self._palette, writer.replica, self._tenants, self._conversation_id)
        return _Worker(writer, recorder)

    def _stop_worker(self) -> None:
        if worker := self._workers.get(os.getpid()):
            worker.writer.close()

    def _boosts(self, agent: Agent, query: str) -> dict[str, float]:
        try:
            return self._worker.writer.replica.boosts(self._tenants.key(agent), query)
        except Exception:  # `_on_search` will raise the same error, and it is logged there
            return {}

    def _on_search(self, _: Palette, agent: Agent, result: SearchResult) -> None:
        self._worker.recorder.on_search(agent, result)

    def _on_call(self, _: object, call: ToolCall, result: ToolResult) -> None:
        self._worker.recorder.on_call(call, result)

    def _on_end(self, _: object, agent: Agent) -> None:
        self._worker.recorder.on_end(agent)
