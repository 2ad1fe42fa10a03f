"""Finds the servers in the config files of MCP clients."""

import hashlib
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from palette.files import problems, read_document, reading
from palette.mcp.entry import CHAIN, ClientSettings, Entry
from palette.mcp.in_process import inner_server
from palette.mcp.moved import Moved, is_moved, origin_at, rules_for
from palette.mcp.variables import Variables
from palette.mcp_apps import CLIENTS, Client, Place, Rules, Table, client_of
from palette.mcp_apps.mentions import table_at, value_at
from palette.mcp_apps.place import WORKSPACE

logger = logging.getLogger("palette")

McpConfig = str | PathLike[str] | Mapping[str, Any]

MAX_SERVERS = 500

_KEYS = ("mcpServers", "servers", "mcp_servers", "context_servers")
_OFF = {"disabled": True, "enabled": False, "isActive": False}
_GOOSE_TRANSPORTS = ("stdio", "sse", "streamable_http")  # its other extensions are built in


class Withheld(NamedTuple):
    """A server that is not started, because a rule in `file` may concern all its tools."""

    file: Path


@dataclass
class Source:
    """Where a table of servers comes from: its client, and that client's rules."""

    client: Client
    place: Place
    table: Table
    rules: Rules
    was_set_up: bool
    """Whether these servers run behind a gateway that `palette setup` installed."""
    withholds_tools: bool = True
    """False for `setup`, which counts a server's tools and judges their rules itself."""

    def with_overlays(self, name: str, fields: Any) -> tuple[Any, list[Path]]:
        """Merge the projects' entries into a moved server's. Also return those entries' files."""
        is_users_moved_server = self.was_set_up and self.table.project is None
        overlays = self.client.overlays(self.place, name) if is_users_moved_server else {}
        merged = reduce(_merged, overlays.values(), fields)
        with suppress(ValidationError):
            if overlays and (entry := self.read_entry(name, merged)) and not entry.unknown_keys:
                return merged, [*overlays]
        return fields, []

    def read_entry(self, name: str, fields: Any) -> Entry | None:
        """Return one server's entry, or None if it is switched off. Raises ValidationError."""
        if isinstance(fields, Mapping) and any(fields.get(k) is v for k, v in _OFF.items()):
            return None
        workspace = self.table.project or self.place.folder
        # A client starts the gateway where it would have started the server.
        has_workspace = self.client.is_editor and self.table.project
        folder = Path.cwd() if self.was_set_up and not has_workspace else workspace
        variables = Variables(workspace, folder, self.client.name, self.was_set_up)
        client_settings = ClientSettings(
            timeout_unit=self.client.timeout_unit,
            inherited=self.client.inherited if self.was_set_up else "(?!)",
            redirect_uri=self.client.redirect_uri,
            callback_port=self.client.callback_port,
            is_for_project=self.table.project is not None,
            rule_on=partial(self._rule_on, name, fields),
        )
        return Entry.read(fields, variables, client_settings)

    def _rule_on(self, server: str, fields: Any, tool: str) -> Path | None:
        rules = self.rules.on_tool(server, fields, tool) if self.withholds_tools else []
        return rules[0].file if rules else None


def read_servers(config: McpConfig) -> dict[str, Entry | Withheld | str]:
    """Return each enabled server's `Entry`, or `Withheld`, or the reason why its entry is invalid.

    Raises:
        ValueError: The config as a whole is invalid.
    """
    path = None if isinstance(config, Mapping) else Path(os.path.expanduser(config))
    document: Any = read_document(path) if path else config
    with reading(path or Path("The MCP config")):
        if path and not document:
            raise ValueError("it is empty. It needs servers by name, under `mcpServers`.")
        entries = _entries(document)
        source = _of_setup(document, path) if is_moved(document) else _of_client(document, path)
    chain = os.environ.get(CHAIN, "").split()
    mark = hashlib.sha256(ascii(entries).encode()).hexdigest()[:16]
    if mark in chain:
        logger.warning("A gateway above this one has the same servers, so this one starts none.")
        return {}
    servers: dict[str, Entry | Withheld | str] = {}
    for name, own_fields in entries.items():
        fields, merged = source.with_overlays(name, own_fields)
        try:
            entry = source.read_entry(name, fields)
        except ValidationError as error:
            servers[name] = problems(error).removeprefix("top level: ")
        else:
            if entry is None or (path and _serves(entry, path)):
                continue
            entry.env[CHAIN] = " ".join([*chain, mark])
            servers[name] = entry
            if keys := ", ".join(f"`{key:.60}`" for key in entry.unknown_keys):
                logger.warning("MCP server %r: cannot apply %s.", name, keys)
        if rules := source.rules.on_server(name, fields, merged):
            servers[name] = Withheld(rules[0].file)
    return servers


def place_of(project: Path | None) -> Place:
    """Return the folder in which the client started, or `project` if it started outside that."""
    workspace = Path(os.environ.get(WORKSPACE, ""))
    folder = workspace if workspace.is_absolute() else Path.cwd()
    return Place(folder if project is None or folder.is_relative_to(project) else project)


def _of_setup(document: Any, path: Path | None) -> Source:
    """Return the source of the servers in a file that `palette setup` wrote."""
    moved = Moved.model_validate(document)
    origin = origin_at(place_of(None), path, moved) if path else moved.palette
    # The client's rules stay in the client's files, where the user keeps editing them.
    if not origin.file.is_file():
        raise ValueError(
            f"the rules for its servers are in {origin.file}, which is gone. "
            f"If it has moved, run `palette setup {origin.client} --server NAME` there."
        )
    client, place = CLIENTS[origin.client], place_of(origin.project)
    tables = [*client.tables(origin.file, origin.project, place)]
    table = next((each for each in tables if each.project == origin.project), tables[-1])
    present = table_at(place.read(origin.file), *table.keys)
    added_again = [
        name
        for name, fields in moved.servers.items()
        if name in present and present[name] not in (fields, client.stub(fields))
    ]
    rules = rules_for(client, place, table, origin.name, origin.waived, added_again)
    return Source(client, place, table, rules, was_set_up=True)


def _of_client(document: Any, path: Path | None) -> Source:
    """Return the source of the servers in a client's own config."""
    file = path.absolute() if path else Path("the MCP config")
    client = client_of(file, document)
    place = place_of(project := client.project_of(file, Place()))
    place.documents[file] = document
    table = Table(file, (client.key,), project)
    return Source(client, place, table, Rules(client, place, table), was_set_up=False)


def _entries(document: Any) -> dict[str, Any]:
    """Return the raw entries by server name, from a config in any known client's format."""
    found: list[Any]
    match document:
        case {"projects": {}} if "mcp_servers" not in document:  # ~/.claude.json
            own = CLIENTS["claude-code"].project_tables(Path(), document, Place())
            scopes = [document, *(document["projects"][table.keys[1]] for table in own)]
            found = [each.get("mcpServers", {}) for each in scopes if isinstance(each, Mapping)]
        case {"mcp": {"servers": servers}}:  # VS Code's settings.json, and opencode 2
            found = [servers]
        case {"mcpServers": [{}, *_] as listed}:  # Continue
            found = [
                {
                    each.get("name", at): each
                    for at, each in enumerate(listed)
                    if isinstance(each, Mapping)
                }
            ]
        case {**top} if any(key in top for key in _KEYS):
            found = [top[key] for key in _KEYS if key in top]
        case {"mcp": servers}:  # opencode
            found = [servers]
        case {"extensions": {**extensions}}:  # goose
            found = [
                {n: e for n, e in extensions.items() if value_at(e, "type") in _GOOSE_TRANSPORTS}
            ]
        case {**top} if any(map(_is_entry, top.values())):
            found = [
                {
                    name: fields
                    for name, fields in top.items()
                    if isinstance(fields, Mapping) or _is_entry(fields)
                }
            ]
        case _:
            found = []
    if not found or not all(isinstance(servers, Mapping) for servers in found):
        raise ValueError(
            "it needs servers by name, under `mcpServers`, `servers`, `mcp_servers`, "
            "`context_servers`, `extensions` or `mcp`."
        )
    entries = {str(name): fields for servers in found for name, fields in servers.items()}
    if len(entries) > MAX_SERVERS:
        raise ValueError(f"it has over {MAX_SERVERS} servers. Split it.")
    return entries


def _merged(base: Any, overlay: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(overlay, Mapping)):
        return overlay
    return {**base, **{key: _merged(base.get(key), value) for key, value in overlay.items()}}


def _is_entry(fields: Any) -> bool:
    if isinstance(fields, Mapping):
        return "command" in fields or "url" in fields
    return inner_server(fields) is not None


def _serves(entry: Entry, path: Path) -> bool:
    """Return whether the entry starts a gateway on `path`. `CHAIN` catches less obvious loops."""
    words = [part for argument in entry.args for part in argument.split("=", 1)]
    files = [words[at + 1] for at, word in enumerate(words[:-1]) if word == "--mcp-config"]
    return "serve" in words and any(
        (entry.cwd / os.path.expanduser(f)).resolve() == path.resolve() for f in files
    )
