"""The limits that a client sets on its servers, outside their own entries."""

from pathlib import Path
from typing import Any

from palette.mcp.rules import claude_code, cursor, gemini, opencode, zed
from palette.mcp.rules.claude_code import claude_project
from palette.mcp.rules.common import Config, Rules, as_in_rules

__all__ = ["Rules", "as_in_rules", "claude_project", "rules_for"]


def rules_for(server: str, fields: Any, client: str, document: Any, path: Path | None) -> Rules:
    """Gather the limits on one server, whose entry is `fields`, in the config `document`.

    Raises:
        ValueError: One of the client's files of rules cannot be read.
    """
    rules, config = Rules(server, fields), Config(client, document, path)
    for dialect in (claude_code, cursor, gemini, opencode, zed):
        dialect.add_rules(rules, config)
    return rules
