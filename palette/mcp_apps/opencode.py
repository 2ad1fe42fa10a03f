"""opencode."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from palette.mcp_apps.client import Client
from palette.mcp_apps.documents import Unparsed, files_in
from palette.mcp_apps.mentions import (
    Kind,
    Mention,
    list_at,
    mentions_at,
    mentions_in,
    provider_safe,
    table_at,
    value_at,
)
from palette.mcp_apps.place import Place
from palette.mcp_apps.policies import profiles

_NAMES = ("opencode.json", "opencode.jsonc")
_FOLDER_FILES = [
    f"{kind}{plural}/{pattern}"
    for kind, pattern in (("agent", "**/*.md"), ("mode", "*.md"), ("plugin", "*.[jt]s"))
    for plural in ("", "s")
]


def _user_configs(place: Place) -> list[Path]:
    folders = filter(None, [place.xdg_config / "opencode", place.path_in("OPENCODE_CONFIG_DIR")])
    files = [folder / name for folder in folders for name in (*_NAMES, "config.json")]
    return [*files, *filter(None, [place.path_in("OPENCODE_CONFIG")])]


def _rule_files(place: Place) -> Iterator[Path]:
    system = place.system_folder("opencode", "opencode", "C:/ProgramData/opencode")
    folders = [
        system,
        place.xdg_config / "opencode",
        *filter(None, [place.path_in("OPENCODE_CONFIG_DIR")]),
    ]
    folders += [folder / ".opencode" for folder in (*place.projects, place.home)]
    for pattern in (*_NAMES, *_FOLDER_FILES):
        yield from files_in(folders, pattern)
    for config in (*files_in(folders, "opencode.json*"), *CLIENT.configs(place)):
        for plugin in list_at(place.read(config), "plugin"):
            if isinstance(plugin, str) and plugin.endswith((".js", ".ts", ".mjs")):
                yield from place.named(plugin, beside=config.parent)
    yield from profiles("ai.opencode.managed")
    yield place.variable_as_file("OPENCODE_CONFIG_CONTENT")
    permissions = place.variable_as_file("OPENCODE_PERMISSION")
    if not isinstance(table := place.read(permissions), Unparsed):
        place.documents[permissions] = {"permission": table}
    yield permissions


def _rules_in(file: Path, document: Any, place: Place) -> Iterator[Mention]:
    if isinstance(document, str) and "tool.execute.before" in document:
        yield Mention(file, ("plugin",), "*", "hook")
    for key in ("tools", "permission"):
        table = value_at(document, key)
        by_name = {"*": table} if isinstance(table, str) else table_at(table)
        for name, action in by_name.items():
            actions = [*action.values()] if isinstance(action, dict) else [action]
            # In an agent's file, even a grant restricts: it may list the agent's only tools.
            if file.suffix == ".md":
                yield Mention(file, (key,), name)
            elif not all(each in (True, "allow") for each in actions):
                kind: Kind = "denial" if "deny" in actions or False in actions else "rule"
                yield Mention(file, (key,), name, kind)
            elif key == "permission":
                yield Mention(file, (key,), name, "grant")
    for key in ("agent", "agents", "mode"):
        for name in table_at(document, key):
            for table in ("tools", "permission"):
                yield from mentions_in(file, [*table_at(document, key, name, table)], key, table)
            yield from mentions_at(file, document, key, name, "permissions")
    yield from mentions_at(file, document, "permissions")
    for key in ("primary_tools", "policies"):
        yield from mentions_at(file, document, "experimental", key)


def _entry(command: list[str], env: dict[str, str], _: list[str]) -> dict[str, Any]:
    return {"type": "local", "command": command, "environment": env, "timeout": 600_000}


CLIENT = Client(
    "opencode",
    owns=lambda path, document: path.stem == "opencode" or "mcp" in document,
    key="mcp",
    project_configs=[*_NAMES, *(f".opencode/{name}" for name in _NAMES)],
    user_configs=_user_configs,
    spellings=lambda server, tool: [f"{provider_safe(server)}_{provider_safe(tool)}"],
    rule_files=_rule_files,
    rules_in=_rules_in,
    unreadable_rules="in a plugin from npm",
    inherited=".*",
    redirect_uri="http://127.0.0.1:{port}/mcp/oauth/callback",
    callback_port=19876,
    variable="{env:NAME}",
    entry=_entry,
    timeout_setting=("timeout", 1000),
)
