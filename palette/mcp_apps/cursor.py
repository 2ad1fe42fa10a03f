"""Cursor: the editor, and its command line."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from palette.mcp_apps.claude_code import shared_files
from palette.mcp_apps.client import Client, plain_entry
from palette.mcp_apps.documents import files_in
from palette.mcp_apps.hooks import hook_rules
from palette.mcp_apps.mentions import Mention, mentions_at, mentions_in
from palette.mcp_apps.place import WORKSPACE, Place
from palette.mcp_apps.plugins import plugin_files

_SWITCHED_OFF = "mcp-disabled.json"


def _spellings(server: str, tool: str) -> list[str]:
    in_hooks = [f"MCP:{tool}", f"mcp__{server}__{tool}"]
    return [f"Mcp({server}:{tool})", f"Mcp({server})", f"{server}:{tool}", *in_hooks]


def _rule_files(place: Place) -> Iterator[Path]:
    folders = [place.system_folder("cursor", "Cursor", "C:/ProgramData/Cursor")]
    folders += [place.xdg_config / "cursor", *filter(None, [place.path_in("CURSOR_CONFIG_DIR")])]
    folders += [folder / ".cursor" for folder in (place.home, *place.projects)]
    for pattern in ("cli.json", "cli-config.json", "permissions.json", "hooks.json", "agents/*.md"):
        yield from files_in(folders, pattern)
    yield from shared_files(place)
    user = place.home / ".cursor"
    for pattern in ("plugins/local/*", "plugins/cache/*/*/*"):
        yield from plugin_files(place, files_in([user], pattern))
    slugs = {_slug(folder) for folder in place.projects}
    switches = files_in([user], f"projects/*/{_SWITCHED_OFF}")
    yield from (file for file in switches if _slug(file.parent.name) in slugs)


def _slug(path: object) -> str:
    """Reduce a project's path, or the name of Cursor's folder for it, to its letters and digits."""
    return "".join(filter(str.isalnum, str(path))).lower()


def _rules_in(file: Path, document: Any, place: Place) -> Iterator[Mention]:
    if file.name == _SWITCHED_OFF:
        yield from mentions_in(file, document, "disabled servers", kind="denial")
        return
    if file.parent.name != ".claude":
        yield from mentions_at(file, document, "permissions", "deny", kind="denial")
        yield from mentions_at(file, document, "permissions", "allow", kind="grant")
    yield from mentions_at(file, document, "mcpAllowlist", kind="grant")
    yield from hook_rules(file, document)
    for key in ("tools", "disallowedTools", "mcpDenylist"):
        yield from mentions_at(file, document, key)


def _entry(command: list[str], env: dict[str, str], names: list[str]) -> dict[str, Any]:
    """Build the gateway's entry, and pass the workspace in an environment variable.

    Cursor starts user-level servers in the home folder, where the gateway would find no project's
    rules.
    """
    return plain_entry()(command, env | {WORKSPACE: "${workspaceFolder}"}, names)


CLIENT = Client(
    "cursor",
    owns=lambda path, document: path.parent.name == ".cursor",
    project_configs=[".cursor/mcp.json"],
    user_configs=lambda place: [place.home / ".cursor" / "mcp.json"],
    spellings=_spellings,
    rule_files=_rule_files,
    rules_in=_rules_in,
    defines_servers=lambda file: file.name == "mcp.json",
    unreadable_rules="in the editor's on/off switches for servers and tools",
    is_editor=True,
    inherited=".*",
    variable="${env:NAME}",
    entry=_entry,
)
