"""What we know of each MCP client: where its servers and rules are, and how it spells a tool."""

from pathlib import Path
from typing import Any

from palette.clients import claude_code, codex, cursor, gemini, opencode, others, vscode, zed
from palette.clients.client import Client, Table
from palette.clients.mentions import Mention
from palette.clients.place import Place
from palette.clients.rules import Rules

__all__ = ["CLIENTS", "Client", "Mention", "Place", "Rules", "Table", "client_of"]

_MODULES = (codex, zed, claude_code, cursor, vscode, gemini, opencode)
CLIENTS = {each.name: each for each in (*(module.CLIENT for module in _MODULES), *others.CLIENTS)}


def client_of(path: Path, document: Any) -> Client:
    """Tell whose config this is, by its name and its keys."""
    return next((each for each in CLIENTS.values() if each.owns(path, document)), Client(""))
