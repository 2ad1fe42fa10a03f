"""The palette as an MCP server on stdio."""

import asyncio
import logging
import sys
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout
from typing import Any
from uuid import uuid4

import anyio
import mcp_types as types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from palette.manager import TOOL_SEARCH, Palette, PaletteConfig, SearchResult
from palette.mcp.config import McpConfig
from palette.mcp.menu import Menu
from palette.mcp.results import to_mcp
from palette.mcp.servers import Servers, connect
from palette.runtime import Agent, ToolResult, ToolRuntime
from palette.version import __version__
from palette.wire import Bridge, found_tools, search_text, unwrap, wire_name, with_schema

logger = logging.getLogger("palette")

Context = ServerRequestContext[Any, Any]

_HOLD_SECONDS = 2
_MAX_NAMES_CHARS = 1500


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
        self._menu = Menu(Bridge(palette, agent))
        self._changes = InMemorySubscriptionBus()
        self._client_is_current = asyncio.Event()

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
        if not self._menu.tools and (
            self._servers.names or not all(tool.exempt for tool in self._runtime.tools())
        ):
            self._menu.update()

    async def _list(self, context: Context, params: object) -> types.ListToolsResult:
        await self._open()
        if self._grow and self._menu.tools:
            self._menu.update()
        self._client_is_current.set()
        return types.ListToolsResult(tools=self._menu.tools)

    async def _call(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        await self._open()
        try:
            name, arguments = unwrap(params.name, params.arguments)
        except ValueError as error:
            result = ToolResult.error("invalid_arguments", str(error))
        else:
            with self._caller() as agent:
                result = await self._execute(context, Bridge(self._palette, agent), name, arguments)
        return to_mcp(result, context.protocol_version not in MODERN_PROTOCOL_VERSIONS)

    @contextmanager
    def _caller(self) -> Iterator[Agent]:
        """Under a fixed list, no call leaves anything behind for the next."""
        if self._grow:
            yield self._agent
        else:
            with self._runtime.agents.create(f"call-{uuid4().hex}") as agent:
                yield agent

    async def _execute(
        self, context: Context, bridge: Bridge, name: str, arguments: dict[str, Any]
    ) -> ToolResult:
        loop = asyncio.get_running_loop()
        reports: set[Future[None]] = set()

        def on_progress(done: float, total: float | None, message: str | None) -> None:
            report = context.session.report_progress(done, total, message)
            reports.add(sending := asyncio.run_coroutine_threadsafe(report, loop))
            sending.add_done_callback(reports.discard)

        result = await bridge.run(name, arguments, on_progress)
        await asyncio.gather(*map(asyncio.wrap_future, [*reports]), return_exceptions=True)
        tool = self._runtime.get(bridge.real_name(name), bridge.agent)
        if result.error_code == "unknown_tool":
            advice = f" Find the exact name with {TOOL_SEARCH}.{self._absent()}"
            return ToolResult.error("unknown_tool", result.text + advice)
        if result.error_code == "invalid_arguments" and tool and not tool.exempt:
            return with_schema(result, tool)
        if self._grow:
            await self._announce(context)
        if name == TOOL_SEARCH and not result.is_error:
            return self._searched(bridge, SearchResult.model_validate(result.value))
        return result

    async def _announce(self, context: Context) -> None:
        """A client that lists again only after the result would miss the model's next request."""
        if self._menu.update():
            heeded_so_far = self._client_is_current.is_set()
            self._client_is_current.clear()
            if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                await self._changes.publish(ToolsListChanged())
            else:
                await context.session.send_tool_list_changed()
            with anyio.move_on_after(_HOLD_SECONDS if heeded_so_far else 0):
                await self._client_is_current.wait()

    def _searched(self, bridge: Bridge, found: SearchResult) -> ToolResult:
        behind = self._grow and not self._client_is_current.is_set()
        tools = found_tools(self._palette, bridge.agent, found)
        direct = {wire_name(t.name) for t in tools if self._menu.carries(t) and not behind}
        unlisted = [tool for tool in tools if wire_name(tool.name) not in direct]
        text = search_text(bridge.respell(found, direct), unlisted)
        return ToolResult(text=text + self._absent())

    def _absent(self) -> str:
        names = ", ".join(self._servers.problems)[:_MAX_NAMES_CHARS]
        return f"\nThese servers are not running at present: {names}." if names else ""
