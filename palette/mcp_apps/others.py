"""The clients that need only a short description: Claude Desktop, Cline, Continue and goose."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from palette.mcp_apps.client import Client, plain_entry
from palette.mcp_apps.documents import files_in
from palette.mcp_apps.mentions import Mention, mentions_at
from palette.mcp_apps.place import Place


def _claude_desktop_configs(place: Place) -> list[Path]:
    """Return the config's path. On Windows, the packaged app's private copy wins if it exists."""
    local = filter(None, [place.path_in("LOCALAPPDATA")])
    folders = [*files_in(local, "Packages/Claude_*/LocalCache/Roaming"), place.applications]
    files = [folder / "Claude" / "claude_desktop_config.json" for folder in folders]
    return [file for file in files if file.exists()][:1] or files[-1:]


def _goose_folder(place: Place) -> Path:
    if root := place.path_in("GOOSE_PATH_ROOT"):
        return root / "config"
    if sys.platform == "win32":
        return place.applications / "Block" / "goose" / "config"
    return place.xdg_config / "goose"


def _goose_rules(file: Path, document: Any, place: Place) -> Iterator[Mention]:
    for key in ("ask_before", "never_allow"):
        yield from mentions_at(file, document, "user", key)


def _continue_rules(file: Path, document: Any, place: Place) -> Iterator[Mention]:
    yield from mentions_at(file, document, "ask")
    yield from mentions_at(file, document, "exclude", kind="denial")


CLIENTS = (
    Client(
        "claude-desktop",
        user_configs=_claude_desktop_configs,
        unreadable_rules="in the app's on/off switches and permissions for tools",
        entry=plain_entry(),
    ),
    Client(
        "cline",
        owns=lambda path, _: path.name.endswith("mcp_settings.json") or path.parent.name == ".roo",
        project_configs=[".roo/mcp.json"],
        timeout_unit=1,
    ),
    Client(
        "continue",
        owns=lambda path, document: isinstance(document.get("mcpServers"), list),
        spellings=lambda server, tool: [tool, f"{server}_{tool}"],
        rule_files=lambda place: [place.home / ".continue" / "permissions.yaml"],
        rules_in=_continue_rules,
    ),
    Client(
        "goose",
        owns=lambda path, document: "extensions" in document and "mcpServers" not in document,
        spellings=lambda server, tool: [f"{server}__{tool}"],
        rule_files=lambda place: [_goose_folder(place) / "permission.yaml"],
        rules_in=_goose_rules,
        timeout_unit=1,
    ),
)
