"""Zed. The gateway can read its config, but `palette setup` cannot edit it."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from palette.mcp_apps.client import Client
from palette.mcp_apps.mentions import Mention, table_at, value_at
from palette.mcp_apps.place import Place


def _user_configs(place: Place) -> list[Path]:
    folders = {"win32": place.applications / "Zed", "darwin": place.home / ".config" / "zed"}
    folder = folders.get(sys.platform, place.xdg_config / "zed")
    return [folder / "settings.json"]


def _rules_in(file: Path, document: Any, place: Place) -> Iterator[Mention]:
    agent = table_at(document, "agent")
    for name, rule in table_at(agent, "tool_permissions", "tools").items():
        if rule != {"default": "allow"}:
            yield Mention(file, ("tool_permissions",), name)
    name = str(agent.get("default_profile") or "write")
    profile = table_at(agent, "profiles", name)
    for server in table_at(profile, "context_servers"):
        for tool, is_on in table_at(profile, "context_servers", server, "tools").items():
            if not is_on:
                yield Mention(file, ("profiles", name), f"mcp:{server}:{tool}")
    # Of the built-in profiles, only `write` enables tools that it does not list.
    has_all = profile.get("enable_all_context_servers", name == "write")
    if not has_all or value_at(agent, "tool_permissions", "default") == "deny":
        yield Mention(file, ("agent",), "*", "denial")


CLIENT = Client(
    "zed",
    owns=lambda path, document: "context_servers" in document,
    key="context_servers",
    project_configs=[".zed/settings.json"],
    user_configs=_user_configs,
    spellings=lambda server, tool: [f"mcp:{server}:{tool}"],
    rules_in=_rules_in,
    is_editor=True,
    timeout_unit=1,
)
