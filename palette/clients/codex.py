"""Codex. It merges the tables of a server from all its configs, key by key."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from palette.clients.client import Client, Table, plain_entry
from palette.clients.mentions import (
    Mention,
    hooks_before,
    mentions_in,
    plain,
    table_at,
    value_at,
    without,
)
from palette.clients.place import Place, files_in

# With these it shows its model our tools from the first request on.
_entry = plain_entry(
    required=True, omit_tools_from=["deferred"], startup_timeout_sec=30, tool_timeout_sec=600
)


def _home(place: Place) -> Path:
    return place.path_in("CODEX_HOME") or place.home / ".codex"


def _spellings(server: str, tool: str) -> list[str]:
    names = [f"mcp__{plain(server)}__{plain(tool)}", f"mcp__{plain(server)}"]
    return [*names, *(name.replace("-", "_") for name in names)]


def _rule_files(place: Place) -> Iterator[Path]:
    on_windows = place.path_in("PROGRAMDATA")
    system = on_windows / "OpenAI" / "Codex" if on_windows else Path("/etc/codex")
    folders = [system, _home(place), *(folder / ".codex" for folder in place.projects)]
    for pattern in ("*.toml", "hooks.json", "agents/**/*.toml"):
        yield from files_in(folders, pattern)


def _rules_in(file: Path, document: Any, place: Place) -> Iterator[Mention]:
    prose = [key for key in table_at(document) if key.endswith("instructions")]
    yield from mentions_in(
        file,
        without(document, "mcp_servers", "projects", "notice", "shell_environment_policy", *prose),
    )
    yield from hooks_before(file, document, "PreToolUse", "PermissionRequest")


def _server_lists(file: Path, document: Any) -> list[list[Any]]:
    is_limited = file.name == "requirements.toml" and value_at(document, "mcp_servers") is not None
    return [[]] if is_limited else []


def _trust(place: Place) -> Any:
    projects = table_at(place.read(_home(place) / "config.toml"), "projects")
    keys = filter(None, (place.key_in(projects, folder) for folder in place.projects))
    return value_at(projects, next(keys, ""), "trust_level")


def _distrust(place: Place, table: Table) -> list[Path]:
    return [_home(place) / "config.toml"] if table.project and _trust(place) == "untrusted" else []


def _stub(entry: Mapping[str, Any]) -> dict[str, Any]:
    """A project may limit this server, and a table without a command stops Codex from starting."""
    return {**{key: entry[key] for key in ("command", "url") if key in entry}, "enabled": False}


CLIENT = Client(
    "codex",
    owns=lambda path, document: "mcp_servers" in document,
    key="mcp_servers",
    project_configs=[".codex/config.toml"],
    user_configs=lambda place: [_home(place) / "config.toml"],
    spellings=_spellings,
    rule_files=_rule_files,
    rules_in=_rules_in,
    server_lists=_server_lists,
    distrust=_distrust,
    approves=lambda place, server: _trust(place) == "trusted",
    inherited="LANG|LC_ALL|TMPDIR|TZ",
    entry=lambda command, env, names: _entry(command, env, names) | {"env_vars": names},
    stub=_stub,
    has_tool_search=True,
)
