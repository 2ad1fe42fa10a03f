"""A server object in this process, of the MCP SDK or of FastMCP."""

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
        getattr(server, "_lifespan_manager", nullcontext)(),  # FastMCP's is apart
        create_client_server_memory_streams() as (ours, theirs),
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(inner.run, *theirs, inner.create_initialization_options())
        try:
            yield ours
        finally:
            tasks.cancel_scope.cancel()
