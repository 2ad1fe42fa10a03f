"""Visual Studio Code."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from palette.clients.claude_code import shared_files
from palette.clients.client import Client, plain_entry
from palette.clients.mentions import (
    Mention,
    hooks_before,
    list_at,
    mentions_at,
    mentions_in,
    plain,
    table_at,
)
from palette.clients.place import Place, files_in


def _user(place: Place) -> Path:
    return place.applications / "Code" / "User"


def _spellings(server: str, tool: str) -> list[str]:
    return [f"{server}/{tool}", f"mcp_{plain(server)}_{tool}", f"mcp__{plain(server)}__{tool}"]


def _rule_files(place: Place) -> Iterator[Path]:
    yield _user(place) / "settings.json"
    yield from files_in([_user(place)], "prompts/*.md")
    yield from files_in([_user(place)], "prompts/*.toolsets.jsonc")
    yield from (*shared_files(place), *files_in(place.projects, ".mcp.json"))
    yield from files_in(place.projects, ".vscode/settings.json")
    folders = [place.home / ".copilot", *(folder / ".github" for folder in place.projects)]
    for pattern in ("agents/*.md", "chatmodes/*.md", "prompts/*.md", "hooks/*.json"):
        yield from files_in(folders, pattern)


def _rules_in(file: Path, document: Any, place: Place) -> Iterator[Mention]:
    yield from hooks_before(file, document, "PreToolUse", "preToolUse")
    yield from mentions_at(file, document, "hooks")
    yield from mentions_in(file, [*table_at(document, "mcpServers")], "mcpServers")
    sets = table_at(document).values() if file.name.endswith(".toolsets.jsonc") else [document]
    for name in (str(name) for each in sets for name in list_at(each, "tools")):
        yield from mentions_in(file, name, "tools", "servers")  # it may be a whole server
        yield Mention(file, ("tools",), f"*/{name}")  # or a tool without its server
    for name in table_at(document, "chat.tools.eligibleForAutoApproval"):
        yield Mention(file, ("eligibleForAutoApproval",), name if "/" in name else f"*/{name}")


CLIENT = Client(
    "vscode",
    owns=lambda path, document: path.parent.name == ".vscode" or path.parent.parent.name == "Code",
    key="servers",
    project_configs=[".vscode/mcp.json"],
    user_configs=lambda place: [_user(place) / "mcp.json"],
    spellings=_spellings,
    rule_files=_rule_files,
    rules_in=_rules_in,
    is_editor=True,
    inherited=".*",
    variable="${env:NAME}",
    entry=plain_entry(type="stdio"),
)
