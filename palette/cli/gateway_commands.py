"""The commands of the MCP gateway. As in `app`, each imports its code when it runs."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from palette.cli.options import Config, Hints, McpConfig, Tools, user_path

commands = typer.Typer()


@commands.command()
def serve(
    tools: Tools = None,
    mcp_config: McpConfig = None,
    config: Config = None,
    hints: Hints = None,
    code: Annotated[bool, typer.Option("--code", help="Offer run_code too.")] = False,
    grow: Annotated[
        bool, typer.Option("--grow", help="Add the tools that a search finds to the list.")
    ] = False,
    wait: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="How long to wait for servers that start."),
    ] = 8,
    lazy: Annotated[
        bool,
        typer.Option("--lazy", help="List from a cache, and start a server when it is called."),
    ] = False,
    idle: Annotated[
        float, typer.Option(min=0.1, metavar="SECONDS", help="With --lazy, when to stop a server.")
    ] = 600,
    http: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve at /mcp, with PALETTE_TOKEN as its token."),
    ] = None,
    journal: Annotated[
        str | None,
        typer.Option(
            metavar="WHERE", help="A file or PostgreSQL URL to record searches and learn."
        ),
    ] = None,
) -> None:
    """Serve the tools to MCP clients, behind tool_search, tool_call and tool_read."""
    from palette.cli.sources import open_runtime, read_config, require_source

    require_source(tools, mcp_config)
    if http and grow:
        raise ValueError("Over HTTP all clients share one list, so it cannot --grow. Drop one.")
    from palette.cli import gateway

    # A client saves stderr as the gateway's log.
    logging.getLogger("palette").setLevel(logging.INFO)
    with ExitStack() as stack:
        runtime = stack.enter_context(open_runtime(tools or [], None))
        if code:
            from palette.code_mode import CodeMode

            stack.enter_context(CodeMode(runtime))
        settings = read_config(config, hints)
        options: dict[str, Any] = {"wait": wait, "lazy": lazy, "idle": idle, "journal": journal}
        if http:
            gateway.serve_http(http, runtime, mcp_config, settings, **options)
        else:
            gateway.serve_stdio(runtime, mcp_config, settings, grow=grow, **options)


@commands.command()
def setup(
    client: Annotated[
        str,
        typer.Argument(
            help="claude-code, claude-desktop, codex, cursor, vscode, gemini or opencode."
        ),
    ],
    file: Annotated[
        Path | None, typer.Option(metavar="PATH", parser=user_path, help="The client's config.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the change.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Move the servers back.")] = False,
    server: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Move this server. Repeat it for several."),
    ] = None,
    waive: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="This file's present rules need not hold for them."),
    ] = None,
    journal: Annotated[
        bool | None, typer.Option(help="Record searches and learn from them. At first it is on.")
    ] = None,
) -> None:
    """Show what a client's MCP servers would gain behind the gateway, and move those you name."""
    from palette.cli.setup import Setup

    command = Setup(client, file, server or [], waive or [], journal, dry_run)
    if undo:
        command.undo()
    else:
        command.move()


@commands.command()
def status(mcp_config: McpConfig = None) -> None:
    """Start each server, and show its tools, what is withheld, or why it is down."""
    from palette.cli.status import status

    if not status(mcp_config):
        raise typer.Exit(1)


@commands.command()
def login(server: str, mcp_config: McpConfig = None) -> None:
    """Sign in to a remote server, in the browser."""
    from palette.cli import gateway

    gateway.login(server, mcp_config)


@commands.command()
def logout(server: str, mcp_config: McpConfig = None) -> None:
    """Revoke and forget the tokens of a remote server."""
    from palette.cli import gateway

    gateway.logout(server, mcp_config)
