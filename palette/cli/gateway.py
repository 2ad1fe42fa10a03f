"""The commands around the gateway: `serve`, `setup`, `login` and `logout`."""

import asyncio
import json
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Any

import typer

from palette import Palette, PaletteConfig, ToolRuntime, mcp
from palette.cli.output import declared_bytes, out, plain, request_bytes
from palette.mcp.client import auth
from palette.mcp.client.servers import open_servers
from palette.mcp.config import read_servers
from palette.mcp.server.gateway import Gateway, Options
from palette.mcp.server.transports import IDLE_SECONDS, is_loopback
from palette.mcp.setup import Plan, plan_move, plan_undo, servers_files
from palette.session import tool_call_schema


def serve_stdio(
    runtime: ToolRuntime, mcp_config: Path | None, config: PaletteConfig, **options: Any
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the reader of stdin cannot be cancelled
    asyncio.run(mcp.serve(runtime, mcp_config, config, **options))


def serve_http(
    address: str,
    runtime: ToolRuntime,
    mcp_config: Path | None,
    config: PaletteConfig,
    **options: Any,
) -> None:
    import uvicorn  # here, to keep it out of the start on stdio

    host, _, port = address.rpartition(":")
    host, token = host.strip("[]"), os.environ.get("PALETTE_TOKEN")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"--http takes HOST:PORT, such as 127.0.0.1:8000, and not {address!r}.")
    if not token and not is_loopback(host):
        raise ValueError(
            f"Anyone could call your tools on {host}. Set PALETTE_TOKEN, or use 127.0.0.1."
        )
    if mcp_config:
        read_servers(mcp_config)  # a bad file is one message here, and a traceback in a lifespan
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
    """Find the server among those that `palette setup` has moved."""
    for file in servers_files():
        if server in read_servers(file):
            return file
    raise ValueError(f"Say which config has {server!r}, with --mcp-config FILE.")


def setup(client: str, file: Path | None, dry_run: bool, undo: bool) -> None:
    plan = (plan_undo if undo else plan_move)(client, file)
    for warning in plan.warnings:
        out.print(plain(f"warning: {warning}", "yellow"))
    if plan.new_text == plan.old_text and not (undo or plan.has_moved):
        out.print(plain(f"{plan.file} is set up already. Nothing has changed."))
        return
    # Names alone, as the entries may hold secrets.
    out.print(plain(f"In {plan.file}:", "bold"))
    for name in plan.moved:
        out.print(plain(f"+ {name}", "green") if undo else plain(f"- {name}", "red"))
    entry = plan.entry or {}
    shown = {k: dict.fromkeys(v, "...") if isinstance(v, dict) else v for k, v in entry.items()}
    change = f"- {plan.name}" if undo else f"+ {plan.name}: {json.dumps(shown)}"
    out.print(plain(change, "red" if undo else "green"))
    if dry_run:
        out.print("This was a dry run. Nothing has changed.")
        return
    if plan.unapproved:
        _confirm(plan.unapproved)
    plan.apply()
    if not undo:
        out.print(plain(f"The servers are now in {plan.servers_file}."))
        out.print(plain(f"The old file is kept as {plan.backup}."))
        asyncio.run(_show_savings(plan))
    out.print("Restart the client.")


def _confirm(servers: list[str]) -> None:
    """A project's config may be a stranger's, and the client would have asked before running it."""
    names = ", ".join(servers)
    out.print(plain(f"warning: this runs what the client has yet to approve: {names}.", "yellow"))
    if sys.stdin and sys.stdin.isatty() and not typer.confirm("Do you trust this project?"):
        raise ValueError("Nothing has changed. Approve its servers in the client first.")


async def _show_savings(plan: Plan) -> None:
    """This starts each server once, which also fills the cache of `--lazy`."""
    runtime = ToolRuntime()
    # As the gateway would ask, since a server may offer more to a client that can do more.
    listener = Gateway(runtime, Options())
    async with open_servers(
        runtime, plan.servers_file, wait=30, listener=listener, idle_seconds=IDLE_SECONDS
    ):
        full = declared_bytes(schemas := runtime.schemas())
        with Palette(runtime) as palette:
            small = request_bytes(palette, runtime.agents.create("setup"))
            small += 2 * declared_bytes([tool_call_schema()])
    tools = f"{len(schemas):,} tool{'' if len(schemas) == 1 else 's'}"
    out.print(
        f"{tools} took {full:,} bytes of each request. Now they take {small:,}: "
        f"{max(full - small, 0):,} bytes saved."
    )
    if small > full:
        out.print("With so few tools the gateway costs more than it saves. --undo takes it out.")
