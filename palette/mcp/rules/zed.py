"""Zed's default profile, and its permissions by tool."""

from typing import Any

from palette.folders import config_folder
from palette.mcp.rules.common import (
    Config,
    Rules,
    table_at,
    tool_pattern,
    value_at,
)


def add_rules(rules: Rules, config: Config) -> None:
    user = config_folder().with_name("zed") / "settings.json"
    for settings in config.with_layers([user] if config.client == "zed" else []):
        _add_agent_settings(rules, value_at(settings, "agent"))


def _add_agent_settings(rules: Rules, agent: Any) -> None:
    if value_at(agent, "tool_permissions", "default") == "deny":
        named = table_at(agent, "tool_permissions", "tools")
        rules.denied.append(("*", True))
        rules.denied += [
            (pattern, False)
            for rule in named
            if value_at(named, rule, "default") in ("allow", "confirm")
            and (pattern := tool_pattern(rule, f"mcp:{rules.server}:"))
        ]
    profile = value_at(agent, "profiles", str(value_at(agent, "default_profile") or "write"))
    if value_at(profile, "enable_all_context_servers") is False:
        rules.denied.append(("*", True))
    for tool, enabled in table_at(profile, "context_servers", rules.server, "tools").items():
        rules.denied.append((tool, not enabled))
    for rule, value in table_at(agent, "tool_permissions", "tools").items():
        if pattern := tool_pattern(rule, f"mcp:{rules.server}:"):
            if value_at(value, "default") == "deny":
                rules.denied.append((pattern, True))
            else:
                rules.unhonoured.append(f"the rule {rule}")
