"""The gateway on stdio, and over HTTP."""

import hmac
import ipaddress
import sys
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, redirect_stdout
from os import PathLike
from urllib.parse import urlsplit

from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from palette.gateway.server.gateway import Gateway, Options
from palette.manager import PaletteConfig
from palette.mcp.client.auth import Auth
from palette.mcp.config import McpConfig
from palette.runtime import ToolRuntime

IDLE_SECONDS = 600
MAX_BODY_BYTES = 64 * 2**20


async def serve(
    runtime: ToolRuntime,
    mcp_config: McpConfig | None = None,
    config: PaletteConfig | None = None,
    *,
    grow: bool = False,
    wait: float = 8,
    lazy: bool = False,
    idle: float = IDLE_SECONDS,
    auth: Mapping[str, Auth] | None = None,
    journal: str | PathLike[str] | None = None,
) -> None:
    """Serve the tools of `runtime` and of `mcp_config` behind a palette, until stdin closes.

    Args:
        runtime: The runtime. This loads the palette on it.
        mcp_config: An MCP client's config file, or its content.
        config: The palette's settings.
        grow: Add each unlock to the list of tools, which otherwise is fixed.
        wait: How many seconds the first requests wait for servers that are still starting.
        lazy: List each server from a cache, and start it at its first call.
        idle: With `lazy`, a server is stopped after this many seconds without a call.
        auth: As in `connect`.
        journal: Where to keep a `Journal`, from which the search learns.

    Raises:
        ValueError: The config file as a whole is invalid.
    """
    options = Options(
        mcp_config, config, wait, idle if lazy else None, grow, auth=auth or {}, journal=journal
    )
    gateway = Gateway(runtime, options)
    async with gateway.running(), stdio_server() as (incoming, outgoing):
        with redirect_stdout(sys.stderr):
            await gateway.server.run(
                incoming, outgoing, gateway.server.create_initialization_options()
            )


def asgi_app(
    runtime: ToolRuntime,
    mcp_config: McpConfig | None = None,
    config: PaletteConfig | None = None,
    *,
    token: str | None = None,
    origins: Collection[str] = (),
    wait: float = 8,
    lazy: bool = False,
    idle: float = IDLE_SECONDS,
    auth: Mapping[str, Auth] | None = None,
    journal: str | PathLike[str] | None = None,
) -> Starlette:
    """Return an app that serves the gateway over Streamable HTTP, at `/mcp`.

    The arguments that are not listed here are the same as for `serve`.

    Args:
        token: The bearer token that every request needs. Without one, only loopback is served.
        origins: The `Origin`s to accept besides loopback, such as `https://example.com`.

    Returns:
        An ASGI app, whose lifespan runs the servers. If you mount it, enter
        `app.router.lifespan_context(app)` in the lifespan of your own.
    """
    options = Options(
        mcp_config,
        config,
        wait,
        idle if lazy else None,
        is_shared=True,
        auth=auth or {},
        journal=journal,
    )
    gateway = Gateway(runtime, options)
    # `_AccessCheck` replaces the SDK's host and origin checks, as it also considers the token.
    unchecked = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    app = gateway.server.streamable_http_app(
        transport_security=unchecked, max_request_body_size=MAX_BODY_BYTES
    )
    sessions = app.router.lifespan_context

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with gateway.running(), sessions(app):
            yield

    app.router.lifespan_context = lifespan
    app.add_middleware(_AccessCheck, token=token, origins=origins)
    return app


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class _AccessCheck:
    """ASGI middleware that checks the origin, and then the token or that the peer is local."""

    def __init__(self, app: ASGIApp, token: str | None, origins: Collection[str]) -> None:
        self._app, self._token, self._origins = app, token, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        headers = Headers(scope=scope)
        origin = headers.get("origin")
        if origin is not None and origin not in self._origins and not is_loopback(_host(origin)):
            return PlainTextResponse("This Origin is not allowed.", 403)
        if self._token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_bearer = scheme.lower() == "bearer"
            if is_bearer and hmac.compare_digest(given.encode(), self._token.encode()):
                return None
            return PlainTextResponse("Send the bearer token.", 401, {"WWW-Authenticate": "Bearer"})
        # Check the Host header too: DNS rebinding lets a web page point its own name at loopback.
        peer = (scope.get("client") or ["localhost"])[0]
        if is_loopback(peer) and is_loopback(_host(f"//{headers.get('host', '')}")):
            return None
        return PlainTextResponse("Without a token, only loopback is served.", 403)


def _host(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None
