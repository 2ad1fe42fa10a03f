"""What palette knows about each MCP client: where it keeps its servers and permission rules.

A client cannot apply its per-tool rules to a tool behind the gateway. This package finds the rules
that may concern a server or tool, so that the gateway never bypasses one.

- `client` defines `Client`, the description of one client. `claude_code`, `codex`, `cursor`,
  `gemini`, `opencode`, `vscode`, `zed` and `others` fill it in.
- `place` and `documents` find and parse a client's files. `hooks`, `plugins` and `claude_plugins`
  cover the formats of hooks and plugins.
- `mentions` turns the strings in those files into `Mention`s, and `rules` matches them against
  servers and tools.
- `claude_files` does that matching for the Claude Agent SDK's adapter.
"""

from pathlib import Path
from typing import Any

from palette.mcp_apps import claude_code, codex, cursor, gemini, opencode, others, vscode, zed
from palette.mcp_apps.client import Client, Table
from palette.mcp_apps.mentions import Mention
from palette.mcp_apps.place import Place
from palette.mcp_apps.rules import Rules

__all__ = ["CLIENTS", "Client", "Mention", "Place", "Rules", "Table", "client_of"]

_MODULES = (codex, zed, claude_code, cursor, vscode, gemini, opencode)
CLIENTS = {each.name: each for each in (*(module.CLIENT for module in _MODULES), *others.CLIENTS)}


def client_of(path: Path, document: Any) -> Client:
    """Return the client that a config belongs to, judging by its path and its keys."""
    return next((each for each in CLIENTS.values() if each.owns(path, document)), Client(""))
