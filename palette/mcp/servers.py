"""The servers of one config, side by side."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import anyio

from palette.mcp.config import McpConfig, read_servers
from palette.mcp.entry import Entry
from palette.mcp.upstream import STARTING, Upstream
from palette.runtime import Agent, ToolRuntime

logger = logging.getLogger("palette")


class Servers:
    """What `connect` yields."""

    def __init__(self, servers: Mapping[str, Upstream | str]) -> None:
        self._servers = servers

    @property
    def names(self) -> list[str]:
        return [*self._servers]

    @property
    def problems(self) -> dict[str, str]:
        """Why each server that is not running just now is not."""
        reasons = {n: s if isinstance(s, str) else s.problem for n, s in self._servers.items()}
        return {name: reason for name, reason in reasons.items() if reason}

    async def wait(self, seconds: float) -> None:
        """Wait at most this long for the servers that are starting, and log any that still are."""
        with anyio.move_on_after(seconds):
            for server in self._servers.values():
                if isinstance(server, Upstream):
                    await server.settled.wait()
        for name, reason in self.problems.items():
            if reason == STARTING:
                logger.warning("MCP server %r: %s after %g s.", name, reason, seconds)


@asynccontextmanager
async def connect(
    runtime: ToolRuntime,
    mcp_config: McpConfig,
    *,
    wait: float = 30,
    scope: Agent | str | None = None,
) -> AsyncIterator[Servers]:
    """Register the servers' tools as `mcp__<server>__<tool>`, for the length of the block.

    `mcp_config` is an MCP client's config file, or its content. A server that fails is logged and
    tried again, and one that takes over `wait` seconds joins later. A bad file raises ValueError.
    """
    owner = None if scope is None else runtime.agents.require(scope)
    started: dict[str, Upstream | str] = {}
    for name, entry in read_servers(mcp_config).items():
        if isinstance(entry, Entry):
            started[name] = Upstream(runtime, name, entry, owner)
        else:
            started[name] = entry
            logger.warning("MCP server %r: %s.", name, entry.rstrip("."))
    upstreams = [server for server in started.values() if isinstance(server, Upstream)]
    loop = asyncio.get_running_loop()

    def on_disposed(_: object, agent: Agent) -> None:
        if agent is owner:
            for upstream in upstreams:
                loop.call_soon_threadsafe(upstream.stop)

    try:
        if owner:
            runtime.signals.agent_disposed.connect(on_disposed)
        servers = Servers(started)
        if wait:
            await servers.wait(wait)
        yield servers
    finally:
        runtime.signals.agent_disposed.disconnect(on_disposed)
        for upstream in upstreams:
            upstream.stop()
        with anyio.CancelScope(shield=True):
            await asyncio.shield(asyncio.gather(*(upstream.task for upstream in upstreams)))
