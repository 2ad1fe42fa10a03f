"""The limits that a client sets on its servers, outside their own entries."""

from typing import Any

from palette.mcp.rules import claude_code, codex, cursor, gemini, opencode, zed
from palette.mcp.rules.claude_code import claude_project, is_approved
from palette.mcp.rules.common import Config, Rules, as_in_rules

__all__ = ["Config", "Rules", "as_in_rules", "claude_project", "is_approved", "rules_for"]


def rules_for(server: str, fields: Any, config: Config) -> Rules:
    """Gather the limits on one server, whose entry is `fields`.

    Raises:
        ValueError: One of the client's files of rules cannot be read.
    """
    rules = Rules(server, fields)
    for dialect in (claude_code, codex, cursor, gemini, opencode, zed):
        dialect.add_rules(rules, config)
    return rules
