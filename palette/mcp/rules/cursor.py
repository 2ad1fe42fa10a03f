"""Cursor's permissions, such as `Mcp(github:delete_*)`."""

import os
import re
from pathlib import Path

from palette.mcp.rules.common import (
    Config,
    Rules,
    names_at,
)
from palette.runtime import Patterns

_RULE = re.compile(r"Mcp\(([^:]+)(?::(.+))?\)").fullmatch


def add_rules(rules: Rules, config: Config) -> None:
    if config.client != "cursor":
        return
    home = Path(os.environ.get("CURSOR_CONFIG_DIR") or Path.home() / ".cursor")
    for settings in config.with_layers([home / "cli-config.json", Path(".cursor/cli.json")]):
        for kind in ("deny", "allow"):
            for rule in filter(None, map(_RULE, names_at(settings, "permissions", kind))):
                if rules.server not in Patterns([rule[1]]):
                    continue
                if kind == "deny":
                    rules.denied.append((rule[2] or "*", True))
                else:
                    rules.unhonoured.append(f"the `allow` rule {rule[0]}")
