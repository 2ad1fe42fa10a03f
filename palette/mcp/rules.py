"""The limits that a client's config sets on its servers, outside their own entries."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from palette.files import read_document
from palette.mcp.folders import config_folder


@dataclass
class Rules:
    """The limits on one server."""

    disabled: bool = False
    denied: list[tuple[str, bool]] = field(default_factory=list)
    """Patterns of its tools, each with whether it denies or allows. The last that fits counts."""
    unhonoured: list[str] = field(default_factory=list)
    """Rules that we cannot apply, in words for the user."""


def rules_for(server: str, client: str, document: Any, path: Path | None) -> Rules:
    rules = Rules()
    if client == "claude-code":
        for settings in (document, *_claude_settings(path)):
            _claude(rules, server, settings)
    for settings in _layers(client, document, path):
        _gemini(rules, server, settings)
        _opencode(rules, server, settings, client)
    _zed(rules, server, document)
    return rules


def as_in_rules(name: str) -> str:
    """A server's or tool's name, as clients spell it for the model and so in their rules."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _layers(client: str, document: Any, path: Path | None) -> list[Any]:
    """The user's settings, then the project's. The rules of each hold for the other's servers."""
    if client == "gemini":
        files = [folder / ".gemini" / "settings.json" for folder in (Path.home(), Path.cwd())]
    elif client == "opencode":
        folders = (config_folder().with_name("opencode"), Path.cwd())
        files = [folder / f"opencode.{kind}" for folder in folders for kind in ("json", "jsonc")]
    else:
        return [document]
    layers = {file: read_document(file) for file in files if file.is_file()}
    return [*(layers | {path.absolute() if path else Path(): document}).values()]


def _at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, Mapping) else None
    return document


def _table(document: Any, *keys: str) -> Mapping[str, Any]:
    return found if isinstance(found := _at(document, *keys), Mapping) else {}


def _names(document: Any, *keys: str) -> list[str]:
    found = _at(document, *keys)
    return [each for each in found if isinstance(each, str)] if isinstance(found, list) else []


def _tool_pattern(rule: str, *prefixes: str) -> str | None:
    """What a rule on full names says of one server's tools, if it concerns them."""
    start, star, rest = rule.partition("*")
    for prefix in prefixes:
        if rule.startswith(prefix) or rule == prefix.rstrip("_"):
            return rule[len(prefix) :] or "*"
        if star and prefix.startswith(start):
            return f"*{rest.removeprefix('__').removeprefix('_')}"
    return None


def claude_project(document: Any) -> str:
    """The key of this folder under `projects`. Claude Code uses the root of a repository."""
    here = Path.cwd()
    root = next((each for each in (here, *here.parents) if (each / ".git").exists()), here)
    return str(root if str(root) in _table(document, "projects") else here)


def _claude_settings(path: Path | None) -> Iterator[Any]:
    project = path.parent if path and path.name == ".mcp.json" else Path.cwd()
    home = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    files = [project / ".claude" / name for name in ("settings.json", "settings.local.json")]
    return (read_document(file) for file in (home / "settings.json", *files) if file.is_file())


def _claude(rules: Rules, server: str, settings: Any) -> None:
    for scope in (settings, _at(settings, "projects", claude_project(settings))):
        for key in ("disabledMcpServers", "disabledMcpjsonServers"):
            rules.disabled |= server in _names(scope, key)
    for kind in ("deny", "ask", "allow"):
        for rule in _names(settings, "permissions", kind):
            if not (pattern := _tool_pattern(rule, f"mcp__{as_in_rules(server)}__")):
                continue
            if kind == "deny":
                rules.denied.append((pattern, True))
            else:
                rules.unhonoured.append(f"the `{kind}` rule {rule}")
    if f"mcp__{as_in_rules(server)}" in json.dumps(_at(settings, "hooks")):
        rules.unhonoured.append("a hook on its tools")


def _gemini(rules: Rules, server: str, settings: Any) -> None:
    for allowed, excluded in (
        (("mcp", "allowed"), ("mcp", "excluded")),
        (("allowMCPServers",), ("excludeMCPServers",)),
    ):
        only = _names(settings, *allowed)
        rules.disabled |= server in _names(settings, *excluded) or bool(only and server not in only)
    for rule in (*_names(settings, "tools", "exclude"), *_names(settings, "excludeTools")):
        rules.denied.append((_tool_pattern(rule, f"mcp_{server}_", f"{server}__") or rule, True))


def _opencode(rules: Rules, server: str, config: Any, client: str) -> None:
    looks_so = isinstance(_at(config, "mcp"), Mapping) and "mcpServers" not in config
    if not (client == "opencode" or (looks_so and not client)):
        return
    server = as_in_rules(server)
    for key in ("tools", "permission"):
        table = _at(config, key)
        table = table if isinstance(table, Mapping) else {"*": table} if table else {}
        for rule, value in table.items():
            if pattern := _tool_pattern(rule, f"{server}_"):
                rules.denied.append((pattern, value in (False, "deny")))
                if value not in (True, False, "allow", "deny"):
                    rules.unhonoured.append(f"the `{key}` rule {rule}")
    for key in ("agent", "agents", "permissions"):
        if f'"{server}' in json.dumps(_at(config, key), default=str):
            rules.unhonoured.append(f"what `{key}` says of its tools")


def _zed(rules: Rules, server: str, settings: Any) -> None:
    profile = _at(settings, "agent", "profiles", str(_at(settings, "agent", "default_profile")))
    if _at(profile, "enable_all_context_servers") is False:
        rules.denied.append(("*", True))
    for tool, enabled in _table(profile, "context_servers", server, "tools").items():
        rules.denied.append((tool, not enabled))
    for rule, value in _table(settings, "agent", "tool_permissions", "tools").items():
        if pattern := _tool_pattern(rule, f"mcp:{server}:"):
            if _at(value, "default") == "deny":
                rules.denied.append((pattern, True))
            else:
                rules.unhonoured.append(f"the rule {rule}")
