"""The rules in a user's options, applied to the real name behind one of our server's tools."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions

from palette.files import read_document

_STRICTEST_FIRST = ("deny", "defer", "ask", "allow")


class Rules:
    def __init__(self, options: ClaudeAgentOptions, server: str) -> None:
        self._options = options
        self.prefix = f"mcp__{server}__"
        self._denied = [*options.disallowed_tools]
        self._asked: list[str] = []
        self._hooked: list[str] = []
        # Claude Code applies its settings files itself, but sees only `tool_call`.
        for settings in self._settings():
            self._denied += settings.get("permissions", {}).get("deny", ())
            self._asked += settings.get("permissions", {}).get("ask", ())
            for event in ("PreToolUse", "PostToolUse"):
                hooks = settings.get("hooks", {}).get(event, ())
                self._hooked += [
                    each["matcher"] for each in hooks if "mcp__" in each.get("matcher", "")
                ]

    def name(self, tool: str) -> str:
        """What the user's rules call a tool. One of an MCP server keeps the name that it has."""
        return tool if tool.startswith("mcp__") else self.prefix + tool

    def allows(self, tool: str) -> bool:
        return self._matches(tool, self._options.allowed_tools)

    def forbids(self, tool: str, agent_type: str | None) -> bool:
        definition = (self._options.agents or {}).get(agent_type or "")
        denied = [
            *self._denied,
            *((definition and definition.disallowedTools) or ()),
        ]
        only = definition.tools if definition else None
        return self._matches(tool, denied) or (only is not None and not self._matches(tool, only))

    async def run_hooks(self, event: Any, input: Any, tool: str, arguments: Any) -> dict[str, Any]:
        """What the user's hooks say of the call under its real name. The strictest answer wins."""
        name, merged = self.name(tool), dict[str, Any]()
        real: Any = {**input, "hook_event_name": event, "tool_name": name, "tool_input": arguments}
        decisions = []
        if self._matches(tool, self._asked) or any(re.search(each, name) for each in self._hooked):
            reason = (
                f"A settings file has a rule or a hook for {name}, which cannot be applied behind "
                "tool_call. Move it to the `hooks` or `can_use_tool` of the options."
            )
            decisions.append({"permissionDecision": "deny", "permissionDecisionReason": reason})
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

    def _settings(self) -> Iterator[Any]:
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
            yield json.loads(options.settings)
        elif options.settings:
            paths.append(Path(options.settings))
        for path in filter(Path.is_file, paths):
            yield read_document(path)
