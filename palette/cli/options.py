"""The options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer


def user_path(text: str) -> Path:
    # An MCP client starts palette without a shell to expand `~`.
    return Path(os.path.expanduser(text))


Tools = Annotated[
    list[Path] | None,
    typer.Option(
        "--tools",
        metavar="SOURCE",
        parser=user_path,
        help=(
            "A tools/list JSON file, a Python file, a folder of either, or module:attribute for "
            "your own ToolRuntime or MCP server object. May be repeated."
        ),
    ),
]
McpConfig = Annotated[
    Path | None,
    typer.Option(
        "--mcp-config", metavar="FILE", parser=user_path, help="An MCP client's config file."
    ),
]
Config = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", parser=user_path, help="Settings in TOML, JSON or YAML."
    ),
]
Hints = Annotated[
    Path | None,
    typer.Option("--hints", metavar="FILE", parser=user_path, help="Phrases that find each tool."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
