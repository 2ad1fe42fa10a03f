"""The plugin. It hears of searches and calls by signals, and answers through `Palette.boost`.

The `Recorder` turns signals into events. They wait in the `Replica`, which the `Writer`'s thread
keeps in step with the database. Writing a call gives votes, and votes make up the `Lessons`.
"""

import os
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import NamedTuple, Self

from palette import Agent, Palette, SearchResult, ToolCall, ToolResult
from palette.journal.database import Where
from palette.journal.recorder import Recorder
from palette.journal.tenants import Tenants
from palette.journal.writer import Writer


class _Worker(NamedTuple):
    """The parts that each process needs for itself."""

    writer: Writer
    recorder: Recorder


class Journal:
    """Records a palette's searches and the tools then called, and learns from them.

    It is open from the start. Use it in a `with` block, or call `close`.

    Args:
        palette: The palette.
        where: A file's path for SQLite, or a PostgreSQL URL for many workers. The URL may be the
            application's own SQLAlchemy URL, whatever its driver.
        learn: Whether past queries lift the tools that they led to.
        tenant: Gives an agent's tenant, in place of `Agent.tenant`. A search teaches only agents
            of the same tenant.
        keep_days: How long a search is kept.
        conversation: Gives the id of an agent's conversation, if a conversation has an agent for
            each request. A call is then credited to an earlier agent's search. If the id is text,
            a number, a UUID or a tuple of those, that search may have been on another worker.

    Raises:
        ValueError: `where` is no journal, or one of a later release.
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
        self._undo.enter_context(palette.signals.searched.connected_to(self._on_search))
        self._undo.enter_context(signals.tool_called.connected_to(self._on_call))
        self._undo.enter_context(signals.agent_disposed.connected_to(self._on_end))
        if learn:
            self._undo.enter_context(palette.boost(self._boosts))

    def forget(self, tenant: object) -> int:
        """Delete a tenant's rows, and what every worker has learnt from them.

        Other workers follow within about two seconds, and never write its earlier queries back.

        Args:
            tenant: The tenant's name, or the tenant's agent. An agent without `tenant=` stands
                for all the agents below it, and so does its id.

        Returns:
            The number of deleted rows.

        Raises:
            OSError: The database cannot be reached.
            ValueError: The agent only inherits its tenant.
        """
        return self._worker.writer.forget(self._tenants.names(tenant))

    def close(self) -> None:
        """Stop recording and learning, and write what is left."""
        self._undo.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def _worker(self) -> _Worker:
        """This process's parts. A forked child has no writing thread, and so starts its own."""
        if (pid := os.getpid()) not in self._workers:
            started = self._start_worker()
            if self._workers.setdefault(pid, started) is not started:  # another thread came first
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
        except Exception:  # `_on_search` meets the same error, which is then logged
            return {}

    def _on_search(self, _: Palette, agent: Agent, result: SearchResult) -> None:
        self._worker.recorder.on_search(agent, result)

    def _on_call(self, _: object, call: ToolCall, result: ToolResult) -> None:
        self._worker.recorder.on_call(call, result)

    def _on_end(self, _: object, agent: Agent) -> None:
        self._worker.recorder.on_end(agent)
