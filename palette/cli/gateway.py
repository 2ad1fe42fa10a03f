"""The commands around the gateway: `serve`, `login` and `logout`."""

import asyncio
import os
import signal
import socket
from pathlib import Path
from typing import Any

from palette import PaletteConfig, ToolRuntime, mcp
from palette.cli.output import out, plain
from palette.gateway.server.transports import is_loopback
from palette.mcp.client import auth
from palette.mcp.config import read_servers
from palette.mcp.moved import all_moved, moved_here


def serve_stdio(
    runtime: ToolRuntime, mcp_config: Path | None, config: PaletteConfig, **options: Any
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the thread that reads stdin cannot be cancelled
    asyncio.run(mcp.serve(runtime, mcp_config, config, **options))


def serve_http(
    address: str,
    runtime: ToolRuntime,
    mcp_config: Path | None,
    config: PaletteConfig,
    **options: Any,
) -> None:
    import uvicorn  # imported late, so that serving on stdio starts faster

    host, _, port = address.rpartition(":")
    host, token = host.strip("[]"), os.environ.get("PALETTE_TOKEN")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"--http takes HOST:PORT, such as 127.0.0.1:8000, and not {address!r}.")
    if not token and not is_loopback(host):
        raise ValueError(
            f"Anyone could call your tools on {host}. Set PALETTE_TOKEN, or use 127.0.0.1."
        )
    if mcp_config:
        read_servers(mcp_config)  # fail here with one message, not in the lifespan with a traceback
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, int(port)), family=family)
    except OSError as error:
        raise ValueError(f"Cannot listen on {address}: {error.strerror}.") from None
    app = mcp.asgi_app(runtime, mcp_config, config, token=token, **options)
    settings = uvicorn.Config(
        app, log_level="warning", proxy_headers=False, timeout_graceful_shutdown=2
    )
    uvicorn.Server(settings).run([listener])


def login(server: str, mcp_config: Path | None) -> None:
    asyncio.run(auth.login(mcp_config or _config_with(server), server))
    out.print(plain(f"Signed in: {server}."))


def logout(server: str, mcp_config: Path | None) -> None:
    asyncio.run(auth.logout(mcp_config or _config_with(server), server))
    out.print(plain(f"Signed out: {server}."))


def _config_with(server: str) -> Path:
    """Find the server among those that `palette setup` has moved, preferring this project's."""
    here = [file for file, moved in moved_here() if server in moved.servers]
    anywhere = [file for file, moved in all_moved() if server in moved.servers]
    if here or len(anywhere) == 1:
        return (here or anywhere)[0]
    if anywhere:
        raise ValueError(f"Several projects have a server {server!r}. Run this in one's folder.")
    raise ValueError(f"Say which config has {server!r}, with --mcp-config FILE.")
