"""Cursor: the editor, and its command line."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from palette.clients.claude_code import shared_files
from palette.clients.client import Client, plain_entry
from palette.clients.mentions import Mention, hooks_before, mentions_at
from palette.clients.place import WORKSPACE, Place, files_in


def _spellings(server: str, tool: str) -> list[str]:
    in_hooks = [f"MCP:{tool}", f"mcp__{server}__{tool}"]
    return [f"Mcp({server}:{tool})", f"Mcp({server})", f"{server}:{tool}", *in_hooks]


def _rule_files(place: Place) -> Iterator[Path]:
    folders = [place.system_folder("cursor", "Cursor", "C:/ProgramData/Cursor")]
    folders += [place.xdg_config / "cursor", *filter(None, [place.path_in("CURSOR_CONFIG_DIR")])]
    folders += [folder / ".cursor" for folder in (place.home, *place.projects)]
    for pattern in ("cli*.json", "permissions.json", "hooks.json", "agents/*.md"):
        yield from files_in(folders, pattern)
    yield from shared_files(place)


def _rules_in(file: Path, document: Any, place: Place) -> Iterator[Mention]:
    if file.parent.name != ".claude":
        yield from mentions_at(file, document, "permissions", "deny", kind="denial")
    yield from hooks_before(file, document, "beforeMCPExecution", "preToolUse", "PreToolUse")
    for key in ("hooks", "tools", "disallowedTools", "mcpDenylist"):
        yield from mentions_at(file, document, key)


def _entry(command: list[str], env: dict[str, str], names: list[str]) -> dict[str, Any]:
    """It starts the user's servers in the home folder, from which no project's rule is seen."""
    return plain_entry()(command, env | {WORKSPACE: "${workspaceFolder}"}, names)


CLIENT = Client(
    "cursor",
    owns=lambda path, document: path.parent.name == ".cursor",
    project_configs=[".cursor/mcp.json"],
    user_configs=lambda place: [place.home / ".cursor" / "mcp.json"],
    spellings=_spellings,
    rule_files=_rule_files,
    rules_in=_rules_in,
    is_editor=True,
    inherited=".*",
    variable="${env:NAME}",
    entry=_entry,
)
