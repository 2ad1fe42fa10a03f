"""Finds the servers in the config files of MCP clients."""

import hashlib
import logging
import os
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from palette.files import problems, read_document, reading
from palette.mcp.entry import CHAIN, Entry
from palette.mcp.rules import Config, claude_project, rules_for
from palette.mcp.variables import Variables

logger = logging.getLogger("palette")

McpConfig = str | PathLike[str] | Mapping[str, Any]

MAX_SERVERS = 500

_KEYS = ("mcpServers", "servers", "mcp_servers", "context_servers")
_OFF = {"disabled": True, "enabled": False, "isActive": False}
_FOLDERS = {".vscode": "vscode", ".cursor": "cursor", ".codex": "codex", ".gemini": "gemini"}
_FOLDERS |= {".zed": "zed", ".roo": "cline", ".opencode": "opencode"}
_FILES = {".mcp.json": "claude-code", ".claude.json": "claude-code", "settings.json": "gemini"}
_FILES |= {"cline_mcp_settings.json": "cline", "mcp_settings.json": "cline"}


class Origin(BaseModel):
    """Under `palette` in a file that `palette setup` wrote: where its servers came from."""

    version: Literal[1]
    client: str
    file: Path
    project: Path | None = None
    """Where they apply. None for the user's own, which apply everywhere."""
    name: str = "palette"
    """Of the gateway's entry."""


def read_entry(name: str, fields: Any, source: Config) -> Entry | None:
    """Return one server's entry, or None if it is switched off. Raises ValidationError."""
    rules = rules_for(name, fields, source)
    is_off = isinstance(fields, Mapping) and any(fields.get(k) is v for k, v in _OFF.items())
    if is_off or rules.disabled:
        return None
    return Entry.read(fields, Variables(_project(source.path), source.client), rules)


def read_servers(config: McpConfig) -> dict[str, Entry | str]:
    """Return each enabled server's entry, or why it cannot start.

    Raises:
        ValueError: The file is bad as a whole.
    """
    path = None if isinstance(config, Mapping) else Path(os.path.expanduser(config))
    document: Any = read_document(path) if path else config
    with reading(path or Path("The MCP config")):
        if path and not document:
            raise ValueError("it is empty. It needs servers by name, under `mcpServers`.")
        entries, source = _entries(document), _source(document, path)
    chain = os.environ.get(CHAIN, "").split()
    mark = hashlib.sha256(ascii(entries).encode()).hexdigest()[:16]
    if mark in chain:
        logger.warning("A gateway above this one has the same servers, so this one starts none.")
        return {}
    servers: dict[str, Entry | str] = {}
    for name, fields in entries.items():
        try:
            entry = read_entry(name, fields, source)
        except ValidationError as error:
            servers[name] = problems(error).removeprefix("top level: ")
            continue
        if entry and not (path and _serves(entry, path)):
            entry.env[CHAIN] = " ".join([*chain, mark])
            entry.inherits = _was_set_up(document) and source.client in ("claude-code", "opencode")
            servers[name] = entry
            if entry.unhonoured:
                logger.warning("MCP server %r: cannot apply %s.", name, "; ".join(entry.unhonoured))
    return servers


def _entries(document: Any) -> dict[str, Any]:
    match document:
        case {"projects": {**projects}} if "mcp_servers" not in document:  # ~/.claude.json
            scopes = [document, projects.get(claude_project(document))]
            found = [each.get("mcpServers", {}) for each in scopes if isinstance(each, Mapping)]
        case {"mcp": {"servers": servers}}:  # VS Code's settings.json, and opencode 2
            found = [servers]
        case {**top} if any(key in top for key in _KEYS):
            found = [top[key] for key in _KEYS if key in top]
        case {"mcp": servers}:  # opencode
            found = [servers]
        case {**top} if any(map(_is_entry, top.values())):
            found = [{name: fields for name, fields in top.items() if isinstance(fields, Mapping)}]
        case _:
            found = []
    if not found or not all(isinstance(servers, Mapping) for servers in found):
        raise ValueError(
            "it needs servers by name, under `mcpServers`, `servers`, `mcp_servers`, "
            "`context_servers` or `mcp`."
        )
    entries = {str(name): fields for servers in found for name, fields in servers.items()}
    if len(entries) > MAX_SERVERS:
        raise ValueError(f"it has over {MAX_SERVERS} servers. Split it.")
    return entries


def _is_entry(fields: Any) -> bool:
    return isinstance(fields, Mapping) and ("command" in fields or "url" in fields)


def _was_set_up(document: Any) -> bool:
    match document:
        case {"servers": _, "palette": {"version": _}}:
            return True
    return False


def _source(document: Any, path: Path | None) -> Config:
    if _was_set_up(document):
        origin = Origin.model_validate(document["palette"])
        # The client's rules stayed in its own file, where the user goes on editing them.
        if not origin.file.is_file():
            raise ValueError(
                f"the rules for its servers are in {origin.file}, which is gone. "
                f"If it has moved, run `palette setup {origin.client}` there."
            )
        return Config(origin.client, read_document(origin.file), origin.file)
    by_key = {"mcp_servers": "codex", "context_servers": "zed", "projects": "claude-code"}
    client = next((by_key[key] for key in by_key if key in document), "")
    if not client and path and "mcpServers" in document:
        client = _FOLDERS.get(path.absolute().parent.name) or _FILES.get(path.name, "")
    elif not client and path:
        client = {".mcp": "claude-code", "opencode": "opencode"}.get(path.stem, "")
    return Config(client, document, path)


def _project(path: Path | None) -> Path:
    """The folder that a client would have open when it reads `path`."""
    if path:
        folder = path.absolute().parent
        if path.name == ".mcp.json":
            return folder
        if folder.name in _FOLDERS and folder.parent != Path.home():
            return folder.parent
    return Path.cwd()


def _serves(entry: Entry, path: Path) -> bool:
    """Tell whether the entry starts a gateway on `path`. `CHAIN` catches less obvious loops."""
    words = [part for argument in entry.args for part in argument.split("=", 1)]
    files = [words[at + 1] for at, word in enumerate(words[:-1]) if word == "--mcp-config"]
    return "serve" in words and any(
        (entry.cwd / os.path.expanduser(f)).resolve() == path.resolve() for f in files
    )
