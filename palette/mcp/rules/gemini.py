"""Gemini CLI's rules: its settings, the servers that it has switched off, and its policies."""

import os
from pathlib import Path
from typing import Any

from palette.mcp.rules.common import (
    Config,
    Rules,
    list_at,
    names_at,
    system_folder,
    tool_pattern,
    value_at,
)

_CONDITIONS = ("argsPattern", "toolAnnotations", "modes", "subagent", "interactive")


def add_rules(rules: Rules, config: Config) -> None:
    if config.client != "gemini":
        _add_settings(rules, config.document)  # its keys mean the same in a file of any name
        return
    user = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), ".gemini")
    project = Path.cwd() / ".gemini"
    system = system_folder("gemini-cli", "GeminiCli", "C:/ProgramData/gemini-cli")
    # Policies come first, so that no `allow` among them undoes an exclusion.
    _add_policies(rules, config, [project, user, system])
    managed = Path(os.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or system / "settings.json")
    for settings in config.with_layers(
        [user / "settings.json", project / "settings.json", managed]
    ):
        _add_settings(rules, settings)
    switches = config.read(user / "mcp-server-enablement.json")
    rules.disabled |= value_at(switches, rules.server.strip().lower(), "enabled") is False


def _add_settings(rules: Rules, settings: Any) -> None:
    for allowed, excluded in (
        (names_at(settings, "mcp", "allowed"), names_at(settings, "mcp", "excluded")),
        (names_at(settings, "allowMCPServers"), names_at(settings, "excludeMCPServers")),
    ):
        rules.disabled |= rules.server in excluded or bool(allowed and rules.server not in allowed)
    for rule in (*names_at(settings, "tools", "exclude"), *names_at(settings, "excludeTools")):
        rules.denied.append((_pattern(rules.server, rule) or rule, True))


def _add_policies(rules: Rules, config: Config, folders: list[Path]) -> None:
    """Add the rules in rising priority. Those of a later folder outrank all of an earlier one."""
    for folder in dict.fromkeys(folders):
        files = sorted(folder.glob("policies/*.toml"))
        policies = [each for file in files for each in list_at(config.read(file), "rule")]
        for policy in sorted(policies, key=_rank):
            decision = value_at(policy, "decision")
            denies = decision not in ("allow", "ask_user")
            is_plain = all(value_at(policy, key) is None for key in _CONDITIONS)
            for pattern in _patterns(rules.server, policy):
                # We cannot test a condition, so such a rule always denies, and never allows.
                if is_plain or denies:
                    rules.denied.append((pattern, denies))
                if not denies:
                    rules.unhonoured.append(f"the `{decision}` policy for {pattern}")
                elif not is_plain:
                    rules.unhonoured.append(f"the condition of a policy, so it denies {pattern}")


def _rank(policy: Any) -> tuple[float, bool]:
    priority = value_at(policy, "priority")
    return priority if isinstance(priority, int) else 0, value_at(policy, "decision") == "deny"


def _patterns(server: str, policy: Any) -> list[str]:
    """Return the patterns of this server's tools that a policy is about."""
    tools = names_at(policy, "toolName")
    if named := value_at(policy, "mcpName"):
        return (tools or ["*"]) if named in (server, "*") else []
    return [*filter(None, (_pattern(server, tool) for tool in tools))]


def _pattern(server: str, rule: str) -> str | None:
    return tool_pattern(rule, f"mcp_{server}_", f"{server}__")
