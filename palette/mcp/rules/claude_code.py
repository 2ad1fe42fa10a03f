"""Claude Code's rules: those of the user, of the project, and of an administrator's files."""

import json
import os
import re
from pathlib import Path
from typing import Any

from palette.mcp.rules.common import (
    Config,
    Rules,
    as_in_rules,
    list_at,
    names_at,
    system_folder,
    table_at,
    tool_pattern,
    value_at,
)
from palette.runtime import Patterns

_MATCHES_ANY_SERVER = re.compile(r"mcp__[^\w-]").search  # as in `mcp__.*__delete`


def add_rules(rules: Rules, config: Config) -> None:
    if config.client != "claude-code":
        return
    layers = config.with_layers(_settings_files(config.path))
    for settings in layers:
        for scope in (settings, value_at(settings, "projects", claude_project(settings))):
            for key in ("disabledMcpServers", "disabledMcpjsonServers"):
                rules.disabled |= rules.server in names_at(scope, key)
        _add_permissions(rules, settings)
        rules.disabled |= any(_fits(rules, each) for each in list_at(settings, "deniedMcpServers"))
    if limits := [each for each in layers if value_at(each, "allowedMcpServers") is not None]:
        allowed = [each for settings in limits for each in list_at(settings, "allowedMcpServers")]
        # Once the list has a command, or a URL, no server of that kind passes by its name alone.
        kind = "serverCommand" if value_at(rules.fields, "command") else "serverUrl"
        exact = [each for each in allowed if value_at(each, kind)]
        rules.disabled |= not any(_fits(rules, each) for each in exact or allowed)


def is_approved(server: str, config: Config) -> bool:
    """Tell whether the user has let Claude Code start this server of a project's `.mcp.json`."""
    state, user, _shared, *others = _settings_files(config.path)  # a project cannot approve itself
    project = value_at(config.read(state), "projects", claude_project(config.read(state)))
    return any(
        value_at(settings, "enableAllProjectMcpServers") is True
        or server in names_at(settings, "enabledMcpjsonServers")
        for settings in (project, *map(config.read, [user, *others]))
    )


def claude_project(document: Any) -> str:
    """Return this folder's key under `projects`. Claude Code uses the root of a repository."""
    here = Path.cwd()
    root = next((each for each in (here, *here.parents) if (each / ".git").exists()), here)
    return str(root if str(root) in table_at(document, "projects") else here)


def _settings_files(path: Path | None) -> list[Path]:
    project = (path.parent if path and path.name == ".mcp.json" else Path.cwd()) / ".claude"
    folder = os.environ.get("CLAUDE_CONFIG_DIR")
    managed = system_folder("claude-code", "ClaudeCode", "C:/Program Files/ClaudeCode")
    return [
        Path(folder or Path.home(), ".claude.json"),
        Path(folder or Path.home() / ".claude", "settings.json"),
        project / "settings.json",
        project / "settings.local.json",
        managed / "managed-settings.json",
        *sorted(managed.glob("managed-settings.d/*.json")),
    ]


def _add_permissions(rules: Rules, settings: Any) -> None:
    server = f"mcp__{as_in_rules(rules.server)}"
    for kind in ("deny", "ask", "allow"):
        for rule in names_at(settings, "permissions", kind):
            if not (pattern := tool_pattern(rule, f"{server}__")):
                continue
            if kind == "deny":
                rules.denied.append((pattern, True))
            else:
                rules.unhonoured.append(f"the `{kind}` rule {rule}")
    hooks = json.dumps(value_at(settings, "hooks"))
    if server in hooks or _MATCHES_ANY_SERVER(hooks):
        rules.unhonoured.append("a hook on its tools")


def _fits(rules: Rules, item: Any) -> bool:
    """Tell whether an item of `allowedMcpServers` or `deniedMcpServers` means this server."""
    match item:
        case {"serverName": name}:
            return bool(name == rules.server)
        case {"serverCommand": [*words]}:
            return words == [value_at(rules.fields, "command"), *list_at(rules.fields, "args")]
        case {"serverUrl": str(pattern)} if pattern:
            return any(url in Patterns([pattern]) for url in names_at(rules.fields, "url"))
    return False
