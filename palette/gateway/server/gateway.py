"""The palette as an MCP server: its request handlers and its notifications."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import NotificationOptions, Server, subscriptions
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from palette.gateway.server.calls import Calls
from palette.gateway.server.growing_list import GrowingList
from palette.gateway.server.relay import Relay
from palette.gateway.server.requests import Context, Peer, Request, Requests
from palette.gateway.server.tool_list import MAX_CATALOG_BYTES, ToolList
from palette.manager import Palette, PaletteConfig
from palette.mcp.client.auth import Auth
from palette.mcp.client.caller import caller
from palette.mcp.client.servers import Servers, open_servers
from palette.mcp.config import McpConfig, Withheld, read_servers
from palette.mcp.entry import Entry
from palette.mcp.moved import is_in_servers_folder
from palette.mcp.results import Relayed, to_mcp
from palette.runtime import Agent, ToolRuntime
from palette.version import __version__

logger = logging.getLogger("palette")

_MAX_NAMES_CHARS = 1500
_MAX_PEERS = 10_000
_CHANGES: dict[str, tuple[Any, Any]] = {
    "tools": (subscriptions.ToolsListChanged, types.ToolListChangedNotification),
    "prompts": (subscriptions.PromptsListChanged, types.PromptListChangedNotification),
    "resources": (subscriptions.ResourcesListChanged, types.ResourceListChangedNotification),
}


@dataclass
class Options:
    """The arguments of `serve` and `asgi_app`. `is_shared` is True over HTTP, with many clients."""

    mcp_config: McpConfig | None = None
    config: PaletteConfig | None = None
    wait: float = 0
    idle_seconds: float | None = None
    grow: bool = False
    is_shared: bool = False
    auth: Mapping[str, Auth] = field(default_factory=dict)
    journal: str | PathLike[str] | None = None


class _Server(Server[Any]):
    grows = False

    def get_capabilities(self, notification_options: Any = None, *more: Any, **named: Any) -> Any:
        changes = NotificationOptions(prompts_changed=True, resources_changed=True)
        capabilities = super().get_capabilities(changes, *more, **named)
        capabilities.tools = types.ToolsCapability(list_changed=self.grows)
        return capabilities


class Gateway:
    """Builds the MCP SDK's `server`, which can handle requests only inside `running()`.

    The gateway is also the `Listener` of its upstream servers.
    """

    def __init__(self, runtime: ToolRuntime, options: Options) -> None:
        self._runtime, self._options, self.is_shared = runtime, options, options.is_shared
        self._bus, self._requests = subscriptions.InMemorySubscriptionBus(), Requests()
        self._peers: dict[str | None, Peer] = {}
        self._shown: dict[str, Any] = {}
        """The prompts and resources as they were last listed."""
        self._tasks: set[asyncio.Task[None]] = set()
        self.server = _Server(
            "palette",
            version=__version__,
            get_tool_input_schema=lambda *_: None,  # otherwise each call over HTTP lists the tools
            on_list_tools=self._list_tools,
            on_call_tool=self._with_questions(self._call_tool),
            on_list_prompts=partial(self._list, "prompts"),
            on_list_resources=partial(self._list, "resources"),
            on_list_resource_templates=partial(self._list, "templates"),
            on_get_prompt=self._with_questions(lambda _, params: self._relay.get_prompt(params)),
            on_read_resource=self._with_questions(lambda _, params: self._relay.read(params)),
            on_completion=self._complete,
            on_subscribe_resource=self._subscribe,
            on_unsubscribe_resource=self._unsubscribe,
            on_subscriptions_listen=self._listen,
            on_set_logging_level=self._set_level,
            on_roots_list_changed=self._forget_roots,
        )
        self.server.grows = options.grow

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        options, runtime = self._options, self._runtime
        config = options.config or PaletteConfig()
        overrides: dict[str, Any] = {
            "enforce": False,  # `tool_call` needs no search first
            # A tool whose server is late or down must not stop the gateway, so these become `keep`.
            "always_visible": [],
            "keep": [*config.keep, *config.always_visible],
            "max_result_chars": None,  # each client truncates long results in its own way
            "max_catalog_bytes": min(config.max_catalog_bytes, MAX_CATALOG_BYTES),
        }
        lenient = config.model_copy(update=overrides)
        with (
            Palette(runtime, lenient) as palette,
            runtime.agents.create("gateway") as agent,
            _journal(palette, options.journal),
        ):
            self._tool_list = ToolList(palette, agent)
            async with open_servers(
                runtime,
                options.mcp_config or {},
                entries=_entries(options.mcp_config),
                auth=options.auth,
                listener=self,
                idle_seconds=options.idle_seconds,
            ) as servers:
                self._start(palette, agent, servers)
                self._started = asyncio.create_task(self._wait_for_servers(config))
                try:
                    yield
                finally:
                    self._started.cancel()
                    self._requests.close()

    async def notify(self, server: str, notification: Any) -> None:
        """Forward a server's notification that belongs to no request to the clients it concerns."""
        if isinstance(notification, types.ResourceUpdatedNotification):
            uri = self._relay.subscribed_as(server, notification.params.uri)
            await self._bus.publish(subscriptions.ResourceUpdated(uri))
            params = types.ResourceUpdatedNotificationParams(uri=uri)
            update = types.ResourceUpdatedNotification(params=params)
            await self._tell(update, lambda peer: uri in peer.subscribed)
        elif isinstance(notification, types.ElicitCompleteNotification):
            id = notification.params.elicitation_id
            await self._tell(notification, lambda peer: peer.is_alone or id in peer.elicitations)
        # A log message outside any request goes only to a sole client.
        elif peer := self._peers.get(None):
            with suppress(Exception):
                await peer.log(peer.session, notification.params)

    def _start(self, palette: Palette, agent: Agent, servers: Servers) -> None:
        announce = partial(self._announce, "tools")
        self._growing_list = (
            GrowingList(palette, agent, self._tool_list, announce) if self._options.grow else None
        )
        self._servers, self._relay = servers, Relay(servers)
        self._tool_list.meta_of = self._relay.tool_meta
        self._calls = Calls(palette, servers, self._tool_list, self._growing_list)
        names = ", ".join(servers.names)[:_MAX_NAMES_CHARS]
        of_servers = f", of {names}," if names else ""
        self.server.instructions = (
            f"More tools{of_servers} are behind {palette.config.search_name}. "
            "Search before you say that something cannot be done."
        )

    async def _wait_for_servers(self, config: PaletteConfig) -> None:
        await self._servers.wait(self._options.wait)
        if missing := [name for name in config.always_visible if not self._runtime.get(name)]:
            logger.warning("always_visible names tools that no server has: %s.", ", ".join(missing))

    async def _peer(self, context: Context) -> Peer:
        """Wait until the gateway has started, and return the state of the request's client."""
        await asyncio.shield(self._started)
        # With nothing to serve, the list stays empty. A gateway inside a gateway then adds no tool.
        if self._tool_list.is_empty and self._has_something_to_serve():
            upstreams = self._servers.upstreams
            self._tool_list.late_servers = [name for name in upstreams if upstreams[name].problem]
            self._tool_list.update()
            self._tool_list.fetch()  # a client may call before it lists
        id = context.request.headers.get("mcp-session-id") if context.request else None
        if self.is_shared and (id is None or context.protocol_version in MODERN_PROTOCOL_VERSIONS):
            return Peer(context.session, is_alone=False)
        known = self._peers.pop(id, None)
        self._peers[id] = known or Peer(context.session, not self.is_shared)
        # The SDK does not report a session's end, so drop the oldest.
        if len(self._peers) > _MAX_PEERS:
            del self._peers[next(iter(self._peers))]
        return self._peers[id]

    def _has_something_to_serve(self) -> bool:
        if self._servers.names or self._servers.withheld:
            return True
        return not all(tool.exempt for tool in self._runtime.tools())

    def _with_questions(self, do: Callable[[Request, Any], Awaitable[Any]]) -> Any:
        """Wrap `do` as a handler during which a server or a guard may ask the client for input."""

        async def handler(context: Context, params: Any) -> Any:
            peer = await self._peer(context)
            return await self._requests.handle(context, params, peer, lambda r: do(r, params))

        return handler

    async def _list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        await self._peer(context)
        if self._growing_list:
            if not self._tool_list.is_empty:
                self._tool_list.update()
            self._growing_list.note_listing()
        about = context.session.client_params
        return types.ListToolsResult(
            tools=self._tool_list.fetch(about.client_info.name if about else "")
        )

    async def _call_tool(self, request: Request, params: Any) -> types.CallToolResult:
        result = await self._calls.run(request, params.name, params.arguments)
        if isinstance(result, Relayed):
            self._relay.route_links(result.server, result.original.content)
        return to_mcp(result, objects_only=not request.is_modern)

    async def _list(self, kind: str, context: Context, params: object) -> Any:
        await self._peer(context)
        self._shown[kind] = getattr(self._relay, kind)()
        return self._shown[kind]

    async def _complete(self, context: Context, params: Any) -> Any:
        await self._peer(context)
        return await self._relay.complete(params)

    async def _subscribe(self, context: Context, params: Any) -> types.EmptyResult:
        (await self._peer(context)).subscribed.add(params.uri)
        await self._relay.subscribe(params.uri)
        return types.EmptyResult()

    async def _unsubscribe(self, context: Context, params: Any) -> types.EmptyResult:
        (await self._peer(context)).subscribed.discard(params.uri)
        if not self.is_shared:
            self._relay.unsubscribe(params.uri)
        return types.EmptyResult()

    async def _listen(self, context: Context, params: Any) -> Any:
        for uri in params.notifications.resource_subscriptions or ():
            await self._peer(context)
            with suppress(MCPError):
                await self._relay.subscribe(uri)
        return await subscriptions.ListenHandler(self._bus)(context, params)

    async def _set_level(self, context: Context, params: Any) -> types.EmptyResult:
        (await self._peer(context)).log_level = params.level
        return types.EmptyResult()

    async def _forget_roots(self, context: Context, params: object) -> None:
        (await self._peer(context)).roots = None

    def offer_changed(self) -> None:
        """Notify the clients if the prompts or resources have changed since they were listed."""
        for kind, shown in [*self._shown.items()]:
            if getattr(self._relay, kind)() != shown:
                del self._shown[kind]
                task = asyncio.create_task(
                    self._announce("prompts" if kind == "prompts" else "resources")
                )
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    async def _announce(self, kind: str) -> None:
        event, notification = _CHANGES[kind]
        await self._bus.publish(event())
        await self._tell(notification(), lambda peer: True)

    async def _tell(self, notification: Any, is_for: Callable[[Peer], bool]) -> None:
        """Notify the older protocol's clients. The newer protocol's clients listen on the bus."""
        for peer in [*filter(is_for, self._peers.values())]:
            if peer.session.protocol_version not in MODERN_PROTOCOL_VERSIONS:
                with suppress(Exception):  # the client may have disconnected
                    await peer.session.send_notification(notification)


def _entries(config: McpConfig | None) -> dict[str, Entry | Withheld | str]:
    """Read the servers' entries.

    If `setup` wrote the config, an error in it is not raised, as that could stop the client.
    """
    try:
        return read_servers(config) if config else {}
    except ValueError as error:
        if not is_in_servers_folder(config):
            raise
        return {"all": str(error)}  # logged, and each search reports the servers as down


def _journal(palette: Palette, where: str | PathLike[str] | None) -> AbstractContextManager[Any]:
    if where is None:
        return nullcontext()
    from palette.journal import Journal  # imported late, as SQLAlchemy is slow to import

    def client(agent: Agent) -> Hashable:
        """Return the conversation's id. Each call has a new agent, so the id is the client."""
        request = caller.get()
        return (this_gateway, request.client) if request else None

    this_gateway = object()  # gateways that share a journal may have clients with equal ids
    try:
        return Journal(palette, where, conversation=client)
    except ValueError as error:
        logger.warning("The gateway runs without its journal. %s", error)
        return nullcontext()
