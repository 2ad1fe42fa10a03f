"""Claude Code, which the Claude Agent SDK runs too."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from palette.mcp_apps.claude_plugins import active_plugin_files
from palette.mcp_apps.client import Client, Table, plain_entry
from palette.mcp_apps.documents import files_in
from palette.mcp_apps.hooks import hook_rules
from palette.mcp_apps.mentions import (
    Mention,
    list_at,
    mentions_at,
    mentions_in,
    provider_safe,
    table_at,
    value_at,
)
from palette.mcp_apps.place import Place
from palette.mcp_apps.policies import profiles, registry_values

_SOURCES = ("user", "project", "local")
_TOOL_LISTS = ("tools", "disallowedTools", "disallowed-tools", "mcpServers")
_FOLDERS_IN = re.compile(rb'(?<!\\)"cwd":\s*("(?:[^"\\]|\\.)*")').findall
_TRANSCRIPT_START_BYTES = 256_000
_SWITCHES = ("disabledMcpServers", "disabledMcpjsonServers")


def spellings(server: str, tool: str) -> list[str]:
    return [f"mcp__{provider_safe(server)}__{provider_safe(tool)}", f"mcp__{provider_safe(server)}"]


def rule_files(place: Place, sources: Collection[str] = _SOURCES) -> list[Path]:
    """Return the settings files, and the agent, skill, command and plugin files that hold rules."""
    managed, folders = _managed_folder(place), _folders(place, sources)
    settings = _settings_files(place, sources)
    return [
        *settings,
        managed / "managed-mcp.json",
        *files_in(place.folder.parents, ".mcp.json"),
        *files_in([managed / ".claude", *folders], "agents/**/*.md"),
        *files_in([managed / ".claude", *folders], "skills/*/SKILL.md"),
        *files_in(folders, "commands/**/*.md"),
        *active_plugin_files(place, _user_folder(place), folders, settings),
    ]


def shared_files(place: Place) -> Iterator[Path]:
    """Yield Claude Code's hook and agent files that Cursor and VS Code also read."""
    folders = [folder / ".claude" for folder in (place.home, *place.projects)]
    for pattern in ("settings.json", "settings.local.json", "agents/*.md"):
        yield from files_in(folders, pattern)


def rules_in(file: Path, document: Any, place: Place) -> Iterator[Mention]:
    if file.name == ".claude.json":  # the rest of this file is history and other projects
        for scope in (document, *_project_states(document, place)):
            for key in _SWITCHES:
                yield from mentions_at(file, scope, key, kind="denial")
        return
    yield from hook_rules(file, document)
    if file.suffix == ".md":
        for key in _TOOL_LISTS:
            yield from mentions_at(file, document, key)
        yield from mentions_at(file, document, "allowed-tools", kind="grant")
        return
    yield from mentions_at(file, document, "permissions", "allow", kind="grant")
    yield from mentions_at(file, document, "permissions", "ask")
    yield from mentions_at(file, document, "permissions", "deny", kind="denial")
    for key in _SWITCHES:
        yield from mentions_at(file, document, key)
    for denied in list_at(document, "deniedMcpServers"):
        command = " ".join(map(str, list_at(denied, "serverCommand")))
        yield from mentions_in(file, command or denied, "deniedMcpServers", kind="denial")


def _managed_folder(place: Place) -> Path:
    return place.system_folder("claude-code", "ClaudeCode", "C:/Program Files/ClaudeCode")


def _user_folder(place: Place) -> Path:
    return place.path_in("CLAUDE_CONFIG_DIR") or place.home / ".claude"


def _folders(place: Place, sources: Collection[str]) -> list[Path]:
    user = [_user_folder(place)] if "user" in sources else []
    projects = place.projects if "project" in sources else []
    return [*user, *(folder / ".claude" for folder in projects)]


def _settings_files(place: Place, sources: Collection[str]) -> list[Path]:
    local = [*place.projects, *place.main_checkouts] if "local" in sources else []
    return [
        _managed_folder(place) / "managed-settings.json",
        *profiles("com.anthropic.claudecode"),
        *registry_values(place, r"SOFTWARE\Policies\ClaudeCode", "Settings"),
        _user_folder(place) / "remote-settings.json",
        *files_in([_managed_folder(place)], "managed-settings.d/*.json"),
        *(folder / "settings.json" for folder in _folders(place, sources)),
        *files_in(local, ".claude/settings.local.json"),
    ]


def _server_lists(file: Path, document: Any) -> list[list[Any]]:
    if file.name == "managed-mcp.json" and document is not None:
        return [[]]  # with this file, no other server runs
    if value_at(document, "allowedMcpServers") is None:
        return []
    return [[value_at(each, "serverName") for each in list_at(document, "allowedMcpServers")]]


def _state_file(place: Place) -> Path:
    return (place.path_in("CLAUDE_CONFIG_DIR") or place.home) / ".claude.json"


def _project_keys(document: Any, place: Place) -> list[str]:
    """Return this project's keys in `.claude.json`. The first is normally the repository's root."""
    projects = table_at(document, "projects")
    root = [folder for folder in place.projects[-1:] if (folder / ".git").exists()]
    own = next(filter(None, (place.key_in(projects, f) for f in (*root, place.folder))), None)
    return [*filter(None, [own, *(place.key_in(projects, f) for f in place.main_checkouts)])]


def _project_states(document: Any, place: Place) -> list[Any]:
    return [value_at(document, "projects", key) for key in _project_keys(document, place)]


def _project_tables(file: Path, document: Any, place: Place) -> list[Table]:
    keys = _project_keys(document, place)[:1]
    return [Table(file, ("projects", key, "mcpServers"), Path(key)) for key in keys]


def _known_projects(place: Place) -> set[str]:
    """Return the folders in which Claude Code has run.

    `.claude.json` does not list headless runs, so this also reads the `cwd` at the start of one
    transcript for each project.
    """
    folders = set(table_at(place.read(_state_file(place)), "projects"))
    for project in files_in([_user_folder(place)], "projects/*"):
        for transcript in islice(project.glob("*.jsonl"), 1):
            with suppress(OSError, ValueError), transcript.open("rb") as file:
                folders.update(map(json.loads, _FOLDERS_IN(file.read(_TRANSCRIPT_START_BYTES))[:1]))
    return folders


def _approves(place: Place, server: str) -> bool:
    files = _settings_files(place, ("user", "local"))  # a project cannot approve itself
    settings = map(place.read, files)
    return any(
        value_at(each, "enableAllProjectMcpServers") is True
        or server in list_at(each, "enabledMcpjsonServers")
        for each in (*_project_states(place.read(_state_file(place)), place), *settings)
    )


CLIENT = Client(
    "claude-code",
    owns=lambda path, document: (
        path.name in (".mcp.json", ".claude.json") or "projects" in document
    ),
    project_configs=[".mcp.json"],
    user_configs=lambda place: [_state_file(place)],
    project_tables=_project_tables,
    spellings=spellings,
    rule_files=rule_files,
    rules_in=rules_in,
    unreadable_rules="on a command line, in a web console, or in a policy that WSL inherits",
    server_lists=_server_lists,
    defines_servers=lambda file: file.name in (".mcp.json", ".claude.json", "managed-mcp.json"),
    redirect_uri="http://localhost:{port}/callback",
    known_projects=_known_projects,
    approves=_approves,
    inherited=".*",
    variable="${NAME:-}",
    # `alwaysLoad` keeps Claude Code's own tool search from hiding the gateway's tools.
    entry=plain_entry(type="stdio", alwaysLoad=True),
    has_tool_search=True,
)
