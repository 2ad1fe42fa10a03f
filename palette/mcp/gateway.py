"""The palette as an MCP server on stdio."""

import asyncio
import logging
import sys
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import Any
from uuid import uuid4

import anyio
import mcp_types as types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from palette.manager import TOOL_SEARCH, Palette, PaletteConfig
from palette.mcp.config import McpConfig
from palette.mcp.menu import Menu
from palette.mcp.results import to_mcp
from palette.mcp.servers import Servers, connect
from palette.runtime import Agent, Proceed, ToolCall, ToolResult, ToolRuntime
from palette.session import SearchReply
from palette.version import __version__

logger = logging.getLogger("palette")

Context = ServerRequestContext[Any, Any]

_HOLD_SECONDS = 2
_MAX_NAMES_CHARS = 1500

_request: ContextVar[Context] = ContextVar("request")


async def serve(
    runtime: ToolRuntime,
    mcp_config: McpConfig | None = None,
    config: PaletteConfig | None = None,
    *,
    grow: bool = False,
    wait: float = 8,
) -> None:
    """Serve the tools of `runtime` and of `mcp_config` behind a palette, until stdin closes.

    The list of tools is fixed, unless `grow` adds each unlock to it. Requests in the first `wait`
    seconds are held for servers that are starting. This loads the palette itself.
    """
    config = config or PaletteConfig()
    # `tool_call` needs no search, and a server that is late or down must not stop the others.
    keep = [*config.keep, *config.always_visible]
    lenient = config.model_copy(update={"enforce": False, "always_visible": [], "keep": keep})

    async def start() -> None:
        await servers.wait(wait)
        if missing := [name for name in config.always_visible if not runtime.get(name)]:
            logger.warning("always_visible names tools that no server has: %s.", ", ".join(missing))

    with Palette(runtime, lenient) as palette, runtime.agents.create("gateway") as agent:
        async with connect(runtime, mcp_config or {"servers": {}}, wait=0) as servers:
            started = asyncio.create_task(start())
            try:
                await _Gateway(palette, agent, servers, started, grow).run()
            finally:
                started.cancel()


class _Gateway:
    def __init__(
        self,
        palette: Palette,
        agent: Agent,
        servers: Servers,
        started: asyncio.Task[None],
        grow: bool,
    ) -> None:
        self._palette, self._runtime, self._agent = palette, palette.runtime, agent
        self._servers, self._started, self._grow = servers, started, grow
        self._menu = Menu(palette, agent)
        self._changes = InMemorySubscriptionBus()
        self._client_is_current = asyncio.Event()
        if grow:
            self._runtime.around(self._announcing, agent)

    async def run(self) -> None:
        names = ", ".join(self._servers.names)[:_MAX_NAMES_CHARS]
        server: Server[Any] = Server(
            "palette",
            version=__version__,
            instructions=(
                f"More tools{f', of {names},' if names else ''} are behind {TOOL_SEARCH}. "
                "Search before you say that something cannot be done."
            ),
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscriptions_listen=ListenHandler(self._changes) if self._grow else None,
        )
        options = server.create_initialization_options(
            NotificationOptions(tools_changed=self._grow)
        )
        async with stdio_server() as (incoming, outgoing):
            with redirect_stdout(sys.stderr):
                await server.run(incoming, outgoing, options)

    async def _open(self) -> None:
        await asyncio.shield(self._started)
        # With nothing to serve it lists nothing, so a gateway within a gateway stays out of sight.
        if self._menu.is_empty and (
            self._servers.names or not all(tool.exempt for tool in self._runtime.tools())
        ):
            self._menu.update()
            self._menu.fetch()  # a client may call before it lists

    async def _list(self, context: Context, params: object) -> types.ListToolsResult:
        await self._open()
        if self._grow and not self._menu.is_empty:
            self._menu.update()
        self._client_is_current.set()
        return types.ListToolsResult(tools=self._menu.fetch())

    async def _call(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        await self._open()
        _request.set(context)
        loop = asyncio.get_running_loop()
        reports: set[Future[None]] = set()

        def on_progress(done: float, total: float | None, message: str | None) -> None:
            report = context.session.report_progress(done, total, message)
            reports.add(sending := asyncio.run_coroutine_threadsafe(report, loop))
            sending.add_done_callback(reports.discard)

        with self._caller() as agent:
            session = self._menu.session(agent)
            result = await session.call(params.name, params.arguments, on_progress=on_progress)
        await asyncio.gather(*map(asyncio.wrap_future, [*reports]), return_exceptions=True)
        if result.error_code == "unknown_tool":
            advice = f" Find the exact name with {TOOL_SEARCH}.{self._absent()}"
            result = ToolResult.error("unknown_tool", result.text + advice)
        elif isinstance(result, SearchReply):
            result = ToolResult(text=result.text + self._absent())
        return to_mcp(result, context.protocol_version not in MODERN_PROTOCOL_VERSIONS)

    @contextmanager
    def _caller(self) -> Iterator[Agent]:
        """Under a fixed list, no call leaves anything behind for the next."""
        if self._grow:
            yield self._agent
        else:
            with self._runtime.agents.create(f"call-{uuid4().hex}") as agent:
                yield agent

    async def _announcing(self, call: ToolCall, proceed: Proceed) -> ToolResult:
        """A client that lists again only after the result would miss the model's next request."""
        result = await proceed(call)
        if call.parent is None and self._menu.update():
            heeded_so_far, context = self._client_is_current.is_set(), _request.get()
            self._client_is_current.clear()
            if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                await self._changes.publish(ToolsListChanged())
            else:
                await context.session.send_tool_list_changed()
            with anyio.move_on_after(_HOLD_SECONDS if heeded_so_far else 0):
                await self._client_is_current.wait()
        return result

    def _absent(self) -> str:
        names = ", ".join(self._servers.problems)[:_MAX_NAMES_CHARS]
        return f"\nThese servers are not running at present: {names}." if names else ""
