"""Zed's default profile, and its permissions by tool."""

from palette.mcp.rules.common import (
    Config,
    Rules,
    table_at,
    tool_pattern,
    value_at,
)


def add_rules(rules: Rules, config: Config) -> None:
    agent = value_at(config.document, "agent")
    profile = value_at(agent, "profiles", str(value_at(agent, "default_profile")))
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
