"""Finds the servers in the config files of MCP clients."""

import hashlib
import logging
import os
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from palette.files import problems, read_document, reading
from palette.mcp.entry import Entry, Variables

logger = logging.getLogger("palette")

McpConfig = str | PathLike[str] | Mapping[str, Any]

MAX_SERVERS = 500

_CHAIN = "PALETTE_MCP_CHAIN"
"""Tells a server's process which configs the gateways above it have open."""


def read_servers(config: McpConfig) -> dict[str, Entry | str]:
    """Each enabled server, or why it cannot start. A file that is bad as a whole raises."""
    path = None if isinstance(config, Mapping) else Path(os.path.expanduser(config))
    document: Any = read_document(path) if path else config
    with reading(path or Path("The MCP config")):
        entries = _entries(document)
    chain = os.environ.get(_CHAIN, "").split()
    mark = hashlib.sha256(ascii(entries).encode()).hexdigest()[:16]
    if mark in chain:
        logger.warning("A gateway above this one has the same servers, so this one starts none.")
        return {}
    project = _project(path)
    inline = "mcp_servers" not in document  # Codex leaves `${...}` to the server's shell
    servers: dict[str, Entry | str] = {}
    for name, fields in entries.items():
        if isinstance(fields, Mapping) and (
            fields.get("disabled") is True or fields.get("enabled") is False
        ):
            continue
        try:
            entry = Entry.read(fields, Variables(project, inline))
        except ValidationError as error:
            servers[name] = problems(error).removeprefix("top level: ")
        else:
            entry.env[_CHAIN] = " ".join([*chain, mark])
            if not (path and _serves(entry, path)):
                servers[name] = entry
    return servers


def _entries(document: Any) -> dict[str, Any]:
    match document:
        case {"projects": {**projects}} if "mcp_servers" not in document:  # ~/.claude.json
            here = projects.get(os.getcwd())
            scopes = [document, here] if isinstance(here, Mapping) else [document]
            found = [scope.get("mcpServers", {}) for scope in scopes]
            if isinstance(names := scopes[-1].get("disabledMcpServers"), list):
                found.append({str(name): {"disabled": True} for name in names})
        case {"mcp": {"servers": servers}}:  # VS Code's settings.json
            found = [servers]
        case {**top}:
            found = [top[key] for key in ("mcpServers", "servers", "mcp_servers") if key in top]
        case _:
            found = []
    if not found or not all(isinstance(servers, Mapping) for servers in found):
        raise ValueError(
            "it needs servers by name, under `mcpServers`, `servers` or `mcp_servers`."
        )
    entries = {str(name): fields for servers in found for name, fields in servers.items()}
    if len(entries) > MAX_SERVERS:
        raise ValueError(f"it has over {MAX_SERVERS} servers. Split it.")
    return entries


def _project(path: Path | None) -> Path:
    """The folder that a client would have open when it reads `path`."""
    if path:
        folder = path.absolute().parent
        if path.name == ".mcp.json":
            return folder
        if folder.name in (".vscode", ".cursor", ".codex") and folder.parent != Path.home():
            return folder.parent
    return Path.cwd()


def _serves(entry: Entry, path: Path) -> bool:
    """Whether the entry plainly is the gateway for `path`. The chain stops any in disguise."""
    words = [part for argument in entry.args for part in argument.split("=", 1)]
    files = [words[at + 1] for at, word in enumerate(words[:-1]) if word == "--mcp-config"]
    return "serve" in words and any(
        (entry.cwd / os.path.expanduser(f)).resolve() == path.resolve() for f in files
    )
