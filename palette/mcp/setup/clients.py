"""Where each client keeps its servers, and what its entry for the gateway looks like."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Client(NamedTuple):
    files: Callable[[], list[Path]]
    """A project's file comes before the user's."""
    key: str
    variable: str | None
    """How its config refers to a variable. Codex has a list of names instead."""
    extras: dict[str, Any]
    """What it needs in order to show its model our tools from the first request on."""


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default)


def _applications() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Application Support"
    return _folder("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME", ".config")


def _here_or_home(path: str) -> list[Path]:
    return [Path(path), Path.home() / path]


def _opencode() -> list[Path]:
    folders = (Path(), _folder("XDG_CONFIG_HOME", ".config") / "opencode")
    return [folder / name for folder in folders for name in ("opencode.json", "opencode.jsonc")]


CLIENTS = {
    "claude-code": Client(
        lambda: [Path(".mcp.json"), _folder("CLAUDE_CONFIG_DIR", "") / ".claude.json"],
        "mcpServers",
        "${NAME:-}",
        {"type": "stdio", "alwaysLoad": True},
    ),
    "claude-desktop": Client(
        lambda: [_applications() / "Claude" / "claude_desktop_config.json"], "mcpServers", None, {}
    ),
    "codex": Client(
        lambda: [Path(".codex/config.toml"), _folder("CODEX_HOME", ".codex") / "config.toml"],
        "mcp_servers",
        None,
        {
            "required": True,
            "omit_tools_from": ["deferred"],
            "startup_timeout_sec": 30,
            "tool_timeout_sec": 600,
        },
    ),
    "cursor": Client(lambda: _here_or_home(".cursor/mcp.json"), "mcpServers", "${env:NAME}", {}),
    "vscode": Client(
        lambda: [Path(".vscode/mcp.json"), _applications() / "Code" / "User" / "mcp.json"],
        "servers",
        "${env:NAME}",
        {"type": "stdio"},
    ),
    "gemini": Client(lambda: _here_or_home(".gemini/settings.json"), "mcpServers", "${NAME}", {}),
    "opencode": Client(_opencode, "mcp", "{env:NAME}", {"type": "local", "timeout": 600_000}),
}


def gateway_entry(name: str, servers: Path, variables: list[str]) -> dict[str, Any]:
    client = CLIENTS[name]
    # -P: the client starts us in the user's project, whose files must not shadow our imports.
    command = [
        sys.executable,
        "-P",
        "-m",
        "palette",
        "serve",
        "--lazy",
        "--mcp-config",
        str(servers),
    ]
    # These say where the tokens, the cache and perhaps this very package are.
    ours = ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "PYTHONPATH")
    env = {key: os.environ[key] for key in ours if key in os.environ}
    if client.variable:
        env |= {each: client.variable.replace("NAME", each) for each in variables}
    if name == "opencode":
        entry: dict[str, Any] = {"command": command, "environment": env}
    else:
        entry = {"command": command[0], "args": command[1:], "env": env}
    if name == "codex":
        entry["env_vars"] = variables
    return {key: value for key, value in (entry | client.extras).items() if value}
