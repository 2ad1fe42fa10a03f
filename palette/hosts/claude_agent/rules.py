"""The rules in a user's options, applied to the real name behind one of our server's tools."""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions

_STRICTEST_FIRST = ("deny", "defer", "ask", "allow")


class Rules:
    def __init__(self, options: ClaudeAgentOptions, server: str) -> None:
        self._options = options
        self.prefix = f"mcp__{server}__"
        self._check_settings()

    def name(self, tool: str) -> str:
        """What the user's rules call a tool. One of an MCP server keeps the name that it has."""
        return tool if tool.startswith("mcp__") else self.prefix + tool

    def allows(self, tool: str) -> bool:
        return self._matches(tool, self._options.allowed_tools)

    def forbids(self, tool: str, agent_type: str | None) -> bool:
        definition = (self._options.agents or {}).get(agent_type or "")
        denied = [
            *self._options.disallowed_tools,
            *((definition and definition.disallowedTools) or ()),
        ]
        only = definition.tools if definition else None
        return self._matches(tool, denied) or (only is not None and not self._matches(tool, only))

    async def run_hooks(self, event: Any, input: Any, tool: str, arguments: Any) -> dict[str, Any]:
        """What the user's hooks say of the call under its real name. The strictest answer wins."""
        name, merged = self.name(tool), dict[str, Any]()
        real: Any = {**input, "hook_event_name": event, "tool_name": name, "tool_input": arguments}
        decisions = []
        for matcher in (self._options.hooks or {}).get(event, ()):
            if matcher.matcher in (None, "", "*") or re.search(matcher.matcher or "", name):
                for hook in matcher.hooks:
                    answer: Any = await hook(real, input.get("tool_use_id"), {"signal": None})
                    merged |= (own := answer.get("hookSpecificOutput", {}))
                    if answer.get("decision") == "block" or answer.get("continue_") is False:
                        own = {
                            "permissionDecision": "deny",
                            "permissionDecisionReason": answer.get("reason", ""),
                        }
                    if own.get("permissionDecision") in _STRICTEST_FIRST:
                        decisions.append(own)
        return merged | min(
            decisions,
            key=lambda each: _STRICTEST_FIRST.index(each["permissionDecision"]),
            default={},
        )

    def _matches(self, tool: str, rules: Iterable[str]) -> bool:
        name = self.name(tool)
        return any(fnmatchcase(name, rule) or name.startswith(f"{rule}__") for rule in rules)

    def _check_settings(self) -> None:
        """Claude Code applies a settings file's rules itself, and sees only `tool_call`."""
        for source, text in self._settings():
            if re.search(f"{re.escape(self.prefix)}(?!tool_search|tool_call|run_code|[.*])", text):
                raise ValueError(
                    f"{source} has a rule for a tool of {self.prefix}*, which a call through "
                    "tool_call would pass. Move it to allowed_tools, disallowed_tools or hooks."
                )

    def _settings(self) -> Iterator[tuple[str, str]]:
        options = self._options
        environment, project = os.environ | options.env, Path(options.cwd or ".") / ".claude"
        home = environment.get("CLAUDE_CONFIG_DIR") or Path(environment.get("HOME", "~"), ".claude")
        files = {
            "user": Path(home, "settings.json"),
            "project": project / "settings.json",
            "local": project / "settings.local.json",
        }
        sources = files if options.setting_sources is None else options.setting_sources
        paths = [files[source] for source in sources]
        if options.settings and options.settings.lstrip().startswith("{"):
            yield "`settings`", options.settings
        elif options.settings:
            paths.append(Path(options.settings))
        for path in filter(Path.is_file, paths):
            yield str(path), path.read_text("utf-8", errors="replace")
