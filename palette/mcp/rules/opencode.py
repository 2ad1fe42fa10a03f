"""opencode's `tools` and `permission` tables, in the user's config and the project's."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from palette.folders import config_folder
from palette.mcp.rules.common import (
    Config,
    Rules,
    as_in_rules,
    table_at,
    tool_pattern,
    value_at,
)


def add_rules(rules: Rules, config: Config) -> None:
    document = config.document
    if config.client == "opencode":
        folders = (config_folder().with_name("opencode"), Path.cwd())
        files = [folder / f"opencode.{kind}" for folder in folders for kind in ("json", "jsonc")]
        for settings in config.with_layers(files):
            _add_settings(rules, settings)
    elif not config.client and table_at(document, "mcp") and "mcpServers" not in document:
        _add_settings(rules, document)


def _add_settings(rules: Rules, settings: Any) -> None:
    server = as_in_rules(rules.server)
    for key in ("tools", "permission"):
        table = value_at(settings, key)
        table = table if isinstance(table, Mapping) else {"*": table} if table else {}
        for rule, value in table.items():
            denies = value in (False, "deny")
            # Our patterns lack `?`. As `*` it fits more, which is safe only for a denial.
            if pattern := tool_pattern(rule.replace("?", "*") if denies else rule, f"{server}_"):
                rules.denied.append((pattern, denies))
                if value not in (True, False, "allow", "deny"):
                    rules.unhonoured.append(f"the `{key}` rule {rule}")
    for key in ("agent", "agents", "permissions"):
        if f'"{server}' in json.dumps(value_at(settings, key), default=str):
            rules.unhonoured.append(f"what `{key}` says of its tools")
