"""Runs a server object of the MCP SDK or of FastMCP in this process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import anyio
from mcp.server import Server
from mcp.shared.memory import create_client_server_memory_streams

# Neither library has a public name for the server that speaks the protocol.
_INNER = ("_lowlevel_server", "_mcp_server")


def inner_server(server: Any) -> Server[Any] | None:
    candidates = (server, *(getattr(server, name, None) for name in _INNER))
    return next((each for each in candidates if isinstance(each, Server)), None)


@asynccontextmanager
async def run_in_process(server: Any) -> AsyncIterator[tuple[Any, Any]]:
    """Run a server within its lifespan, and yield a client's streams."""
    inner: Any = inner_server(server)
    async with (
        getattr(server, "_lifespan_manager", nullcontext)(),  # FastMCP has a separate lifespan
        create_client_server_memory_streams() as (client_streams, server_streams),
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(inner.run, *server_streams, inner.create_initialization_options())
        try:
            yield client_streams
        finally:
            tasks.cancel_scope.cancel()
