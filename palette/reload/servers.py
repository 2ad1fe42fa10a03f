"""Runs the servers of a watched MCP config, and restarts those whose entries change."""

import os
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from palette.extras import needs
from palette.runtime import Agent, ToolRuntime

with needs("mcp"):
    from anyio.from_thread import start_blocking_portal

    from palette.mcp.client.servers import Servers, open_servers
    from palette.mcp.config import read_servers
    from palette.mcp.entry import Entry

_WAIT_SECONDS = 30


class WatchedServers:
    """The servers of one file. They run on a thread of their own, so any host can call them."""

    def __init__(self, runtime: ToolRuntime, path: Path, scope: Agent | None) -> None:
        self._runtime, self._path, self._scope = runtime, path, scope
        self._running: dict[str, tuple[object, AbstractContextManager[Servers]]] = {}
        self._undo, self._process = ExitStack(), os.getpid()
        self._portal = self._undo.enter_context(start_blocking_portal(name="palette-servers"))

    def update(self) -> list[str]:
        """Read the file, apply it, and return the names of the servers that it has changed.

        Raises:
            ValueError: The file is invalid. The servers are then left as they are.
        """
        if os.getpid() != self._process:
            raise ValueError(
                f"{self._path}: enter the watcher after the fork, to have its servers."
            )
        entries = read_servers(self._path)
        old = {name: settings for name, (settings, _) in self._running.items()}
        new = {name: _settings(entry) for name, entry in entries.items()}
        changed = [name for name in old | new if old.get(name) != new.get(name)]
        self._stop([name for name in changed if name in old])
        started = [self._start(name, entries[name]) for name in changed if name in new]
        for servers in started:
            self._portal.call(servers.wait, _WAIT_SECONDS)
        return sorted(changed)

    def close(self) -> None:
        if os.getpid() == self._process:  # a forked child has neither the thread nor the servers
            with self._undo:
                self._stop([*self._running])

    def _start(self, name: str, entry: Any) -> Servers:
        opening = open_servers(self._runtime, self._path, scope=self._scope, entries={name: entry})
        connection = self._portal.wrap_async_context_manager(opening)
        servers = connection.__enter__()
        self._running[name] = _settings(entry), connection
        return servers

    def _stop(self, names: list[str]) -> None:
        for name in names:
            self._running.pop(name)[1].__exit__(None, None, None)


def _settings(entry: object) -> object:
    return entry.settings() if isinstance(entry, Entry) else entry
