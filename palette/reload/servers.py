"""Runs the servers of a watched MCP config, and restarts those whose entries change."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple

from palette.extras import needs
from palette.manager import Palette
from palette.runtime import Agent

with needs("mcp"):
    from anyio.from_thread import start_blocking_portal

    from palette.mcp.client.servers import Servers, open_servers
    from palette.mcp.client.tools import ServerTools
    from palette.mcp.config import Withheld, read_servers
    from palette.mcp.entry import Entry

_WAIT_SECONDS = 30

Wanted = Entry | Withheld | str
"""A server's entry, or why it cannot run."""


class _Started(NamedTuple):
    entry: Wanted
    connection: AbstractContextManager[Servers]
    servers: Servers
    tools: ServerTools


class WatchedServers:
    """The servers of one file. They run on a thread of their own, so any host can call them."""

    def __init__(self, palette: Palette, path: Path, scope: Agent | None) -> None:
        self._palette, self._path, self._scope = palette, path, scope
        self._started: dict[str, _Started] = {}
        self._undo, self._process = ExitStack(), os.getpid()
        self._portal = self._undo.enter_context(start_blocking_portal(name="palette-servers"))

    def update(self, hold_back: Callable[[ValueError], None]) -> list[str]:
        """Read the file, apply it, and return the names of the servers that it has changed.

        Args:
            hold_back: Called with the reason for leaving a running server as it is.

        Raises:
            ValueError: The file is invalid. The servers are then left as they are.
        """
        if os.getpid() != self._process:
            raise ValueError(f"{self._path}: enter the watcher after the fork, to get its servers.")
        entries, changed = read_servers(self._path), []
        for name in sorted({*self._started, *entries}):
            old, new = self._started.get(name), entries.get(name)
            if old and (reason := self._reason_to_keep(old, new)):
                hold_back(ValueError(f"{self._path}: the server {name!r}: {reason}"))
            elif not old or _has_changed(name, old, new):
                self._replace(name, new)
                changed.append(name)
        for name in self._started.keys() & changed:
            self._portal.call(self._started[name].servers.wait, _WAIT_SECONDS)
        return changed

    def close(self) -> None:
        if os.getpid() == self._process:  # a forked child has neither the thread nor the servers
            with self._undo:
                for name in [*self._started]:
                    self._replace(name, None)

    def _reason_to_keep(self, old: _Started, new: Wanted | None) -> str | None:
        if isinstance(new, str) and isinstance(old.entry, Entry):
            return new
        baseline = old.tools.source.tools.keys() & self._palette.config.always_visible
        if baseline and new is None:
            return f"always_visible names {min(baseline)!r}, so no agent could start without it"
        return None

    def _replace(self, name: str, entry: Wanted | None) -> None:
        """Stop a server, and start it with this entry. Its tools stay until it lists them anew."""
        runtime = self._palette.runtime
        if old := self._started.pop(name, None):
            old.connection.__exit__(None, None, None)
            if not isinstance(entry, Entry):
                old.tools.source.dispose()
        if entry is not None:
            tools = old.tools if old else ServerTools(runtime, self._scope)
            connection = self._portal.wrap_async_context_manager(
                open_servers(
                    runtime,
                    self._path,
                    scope=self._scope,
                    entries={name: entry},
                    kept_tools={name: tools},
                )
            )
            self._started[name] = _Started(entry, connection, connection.__enter__(), tools)


def _has_changed(name: str, old: _Started, new: Wanted | None) -> bool:
    """Tell whether a server's entry differs, or a rule for one of its tools."""
    if not (isinstance(old.entry, Entry) and isinstance(new, Entry)):
        return old.entry != new
    before, now = old.entry.client_settings.rule_on, new.client_settings.rule_on
    offered = [tool.name for tool in old.servers.upstreams[name].offer.tools]
    return old.entry.settings() != new.settings() or any(before(n) != now(n) for n in offered)
