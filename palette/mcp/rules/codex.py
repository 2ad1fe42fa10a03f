"""Codex's project config, which may limit a server of the user's."""

from pathlib import Path

from palette.mcp.rules.common import Config, Rules, names_at, table_at


def add_rules(rules: Rules, config: Config) -> None:
    if config.client != "codex":
        return
    for settings in config.with_layers([Path.cwd() / ".codex" / "config.toml"]):
        entry = table_at(settings, "mcp_servers", rules.server)
        rules.disabled |= entry.get("enabled") is False
        if "enabled_tools" in entry:
            rules.denied.append(("*", True))
            rules.denied += [(tool, False) for tool in names_at(entry, "enabled_tools")]
        rules.denied += [(tool, True) for tool in names_at(entry, "disabled_tools")]
