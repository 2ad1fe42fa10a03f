"""Visual Studio Code."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from palette.mcp_apps.claude_code import shared_files
from palette.mcp_apps.client import Client, plain_entry
from palette.mcp_apps.documents import files_in
from palette.mcp_apps.hooks import hook_rules
from palette.mcp_apps.mentions import (
    Mention,
    list_at,
    mentions_in,
    provider_safe,
    table_at,
)
from palette.mcp_apps.place import Place
from palette.mcp_apps.plugins import files_at, plugin_files

_FOLDER_SETTINGS = {
    "chat.hookFilesLocations": "*.json",
    "chat.agentFilesLocations": "*.md",
    "chat.modeFilesLocations": "*.md",
    "chat.promptFilesLocations": "*.md",
}


def _user(place: Place) -> Path:
    return place.applications / "Code" / "User"


def _spellings(server: str, tool: str) -> list[str]:
    return [
        f"{server}/{tool}",
        f"mcp_{provider_safe(server)}_{tool}",
        f"mcp__{provider_safe(server)}__{tool}",
    ]


def _user_folders(place: Place) -> list[Path]:
    """Return the settings folders of all editions, profiles and remotes. Any may be in use."""
    editions = [
        *files_in([place.applications], "Code*/User"),
        *files_in([place.applications], "VSCodium/User"),
        *files_in([place.home], ".vscode-server*/data/User"),
        *files_in([place.home], ".vscode-server*/data/Machine"),
    ]
    return [*editions, *files_in(editions, "profiles/*")]


def _rule_files(place: Place) -> Iterator[Path]:
    users = _user_folders(place)
    settings = [
        *files_in(users, "settings.json"),
        *files_in(place.projects, ".vscode/settings.json"),
    ]
    yield from (*settings, *shared_files(place), *files_in(place.projects, ".mcp.json"))
    for pattern in ("prompts/*.md", "prompts/*.toolsets.jsonc"):
        yield from files_in(users, pattern)
    folders = [place.home / ".copilot", *(folder / ".github" for folder in place.projects)]
    for pattern in ("agents/*.md", "chatmodes/*.md", "prompts/*.md", "hooks/*.json"):
        yield from files_in(folders, pattern)
    plugins = [*files_in([place.home], ".copilot/installed-plugins/*/*")]
    for document in map(place.read, settings):
        for key, pattern in _FOLDER_SETTINGS.items():
            yield from files_at(_switched_on(place, document, key), pattern)
        plugins += _switched_on(place, document, "chat.pluginLocations")
        plugins += _switched_on(place, document, "chat.plugins.paths")
    yield from plugin_files(place, plugins)


def _switched_on(place: Place, settings: Any, key: str) -> list[Path]:
    names = [name for name, is_on in table_at(settings, key).items() if is_on]
    return [path for name in names for path in place.named(name)]


def _rules_in(file: Path, document: Any, place: Place) -> Iterator[Mention]:
    yield from hook_rules(file, document)
    if file.name == ".mcp.json":
        yield from mentions_in(file, [*table_at(document, "mcpServers")], "mcpServers")
    sets = table_at(document).values() if file.name.endswith(".toolsets.jsonc") else [document]
    for name in (str(name) for each in sets for name in list_at(each, "tools")):
        yield from mentions_in(file, name, "tools", "servers")  # the name may be a whole server
        yield Mention(file, ("tools",), f"*/{name}")  # or a tool without its server
    for name in table_at(document, "chat.tools.eligibleForAutoApproval"):
        yield Mention(file, ("eligibleForAutoApproval",), name if "/" in name else f"*/{name}")


def _is_user_config(path: Path) -> bool:
    """Return whether a path is inside one of VS Code's user settings folders."""
    return "User" in path.parts[-4:-1] and any("code" in part.lower() for part in path.parts[-6:-2])


CLIENT = Client(
    "vscode",
    owns=lambda path, document: path.parent.name == ".vscode" or _is_user_config(path),
    key="servers",
    project_configs=[".vscode/mcp.json"],
    user_configs=lambda place: [_user(place) / "mcp.json"],
    spellings=_spellings,
    rule_files=_rule_files,
    rules_in=_rules_in,
    unreadable_rules="in the editor's on/off switches for servers and tools",
    is_editor=True,
    inherited=".*",
    variable="${env:NAME}",
    entry=plain_entry(type="stdio"),
)
