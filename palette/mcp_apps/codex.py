"""Codex. It merges a server's entries from all of its configs, key by key."""

import base64
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from palette.mcp_apps.client import Client, Table, plain_entry
from palette.mcp_apps.documents import Unparsed, files_in
from palette.mcp_apps.hooks import hook_rules
from palette.mcp_apps.mentions import (
    list_at,
    provider_safe,
    table_at,
    value_at,
)
from palette.mcp_apps.place import Place
from palette.mcp_apps.plugins import plugin_files
from palette.mcp_apps.policies import profiles

# The entry omits `required`, as a failing gateway would then stop Codex from starting.
_entry = plain_entry(omit_tools_from=["deferred"], startup_timeout_sec=30, tool_timeout_sec=600)
_WAIT_FOR_GATEWAY = "mcp_optional_startup_grace_ms = 15000 # palette setup: wait for the gateway"
"""By default Codex waits one second for a server, and then calls the model without its tools."""


def _home(place: Place) -> Path:
    return place.path_in("CODEX_HOME") or place.home / ".codex"


def _spellings(server: str, tool: str) -> list[str]:
    names = [
        f"mcp__{provider_safe(server)}__{provider_safe(tool)}",
        f"mcp__{provider_safe(server)}",
    ]
    return [*names, *(name.replace("-", "_") for name in names)]


def _rule_files(place: Place) -> Iterator[Path]:
    on_windows = place.path_in("PROGRAMDATA")
    system = on_windows / "OpenAI" / "Codex" if on_windows else Path("/etc/codex")
    projects = [] if _trust(place) == "untrusted" else place.projects
    folders = [system, _home(place), *(folder / ".codex" for folder in projects)]
    yield from _files_in_profiles(place)
    for name in ("requirements.toml", "managed_config.toml", "*.config.toml"):
        yield from files_in([system, _home(place)], name)
    for pattern in ("config.toml", "hooks.json", "agents/**/*.toml"):
        yield from files_in(folders, pattern)
    switches: dict[str, Any] = {}
    for config in files_in(folders, "config.toml"):
        switches |= table_at(place.read(config), "plugins")
        for agent in table_at(place.read(config), "agents").values():
            for path in list_at(agent, "config_file"):
                yield from place.named(path, beside=config.parent)
    for plugin in files_in([_home(place)], "plugins/cache/*/*/*"):
        id = f"{plugin.parent.name}@{plugin.parents[1].name}"
        if value_at(switches, id, "enabled") is not False:
            yield from plugin_files(place, [plugin])


def _files_in_profiles(place: Place) -> Iterator[Path]:
    """Yield the TOML that a macOS profile holds in base64, as virtual files."""
    for profile in profiles("com.openai.codex"):
        yield profile
        for name in ("requirements", "config"):
            if (encoded := value_at(place.read(profile), f"{name}_toml_base64")) is not None:
                try:
                    document = tomllib.loads(base64.b64decode(encoded).decode("utf-8-sig"))
                except (ValueError, TypeError):
                    place.documents[profile] = Unparsed(None)
                else:
                    place.documents[file := profile / f"{name}.toml"] = document
                    yield file


def _overlays(place: Place, server: str) -> dict[Path, Any]:
    """Return the project entries that Codex merges into a user-level server's entry.

    Once the server has moved, its stub's `enabled = false` also disables these entries, so the
    gateway applies them instead.
    """
    folders = reversed(place.projects) if _trust(place) == "trusted" else ()
    configs = {folder / ".codex" / "config.toml": None for folder in folders}
    configs.pop(_home(place) / "config.toml", None)
    entries = {file: table_at(place.read(file), "mcp_servers", server) for file in configs}
    return {file: entry for file, entry in entries.items() if entry and "enabled" not in entry}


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
    """Return a disabled entry that keeps the server's `command` or `url`.

    A project's config may hold a partial entry that limits this server. Codex refuses to start if
    the merged entry has no command, so the user-level entry cannot simply be removed.
    """
    return {**{key: entry[key] for key in ("command", "url") if key in entry}, "enabled": False}


CLIENT = Client(
    "codex",
    owns=lambda path, document: "mcp_servers" in document,
    key="mcp_servers",
    project_configs=[".codex/config.toml"],
    user_configs=lambda place: [_home(place) / "config.toml"],
    spellings=_spellings,
    rule_files=_rule_files,
    rules_in=lambda file, document, place: hook_rules(file, document),
    server_lists=_server_lists,
    known_projects=lambda place: table_at(place.read(_home(place) / "config.toml"), "projects"),
    distrust=_distrust,
    approves=lambda place, server: _trust(place) == "trusted",
    inherited="LANG|LC_ALL|TMPDIR|TZ",
    entry=lambda command, env, names: _entry(command, env, names) | {"env_vars": names},
    timeout_setting=("tool_timeout_sec", 1),
    stub=_stub,
    overlays=_overlays,
    setting_line=_WAIT_FOR_GATEWAY,
    has_tool_search=True,
)
