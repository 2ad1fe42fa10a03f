"""Claude Code, which the Claude Agent SDK runs too."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from palette.clients.mentions import Mention, mentions_in
from palette.clients.place import Place, files_in
from palette.files import parse_jsonc
from palette.runtime import split_name

_HOOKS_BEFORE_A_TOOL = {"PreToolUse", "PermissionRequest"}
_PROSE = {"description", "statusMessage"}


def spellings(server: str, tool: str) -> list[str]:
    """The names by which a rule can mean a tool: its own, and its server's."""
    server, tool = (re.sub(r"[^A-Za-z0-9_-]", "_", each) for each in (server, tool))
    return [f"mcp__{server}__{tool}", f"mcp__{server}"]


def rule_files(place: Place, sources: Collection[str] = ("user", "project", "local")) -> list[Path]:
    """The settings, and the files of agents, skills, commands and plugins, which hold rules too."""
    managed = place.system_folder("claude-code", "ClaudeCode", "C:/Program Files/ClaudeCode")
    user = place.path_in("CLAUDE_CONFIG_DIR") or place.home / ".claude"
    projects = [folder / ".claude" for folder in place.projects]
    folders = [*[user] * ("user" in sources), *projects * ("project" in sources)]
    return [
        managed / "managed-settings.json",
        *files_in([managed], "managed-settings.d/*.json"),
        *(folder / "settings.json" for folder in folders),
        *files_in(projects * ("local" in sources), "settings.local.json"),
        *files_in([managed / ".claude", *folders], "agents/**/*.md"),
        *files_in(folders, "skills/*/SKILL.md"),
        *files_in(folders, "commands/**/*.md"),
        *files_in(folders, "plugins/cache/*/*/*/hooks/hooks.json"),
        *files_in(folders, "plugins/cache/*/*/*/agents/*.md"),
    ]


def rules_in(file: Path, document: Any) -> Iterator[Mention]:
    """Yield all that a file says, except what only grants."""
    for mention in mentions_in(file, document):
        only_grants = (
            mention.keys[:2] == ("permissions", "allow") or "allowed-tools" in mention.keys
        )
        if not only_grants and _PROSE.isdisjoint(mention.keys):
            yield mention


def is_hook_before_a_tool(mention: Mention) -> bool:
    return mention.is_matcher and not _HOOKS_BEFORE_A_TOOL.isdisjoint(mention.keys)


class ClaudeFiles:
    """Claude Code's settings and agent files, as far as they may concern a call that it cannot see.

    Args:
        folder: Where Claude Code starts.
        env: Its environment.
        sources: Which of `user`, `project` and `local` it reads. None means all.
        settings: One more file of settings, or its JSON text.
        plugins: The folders of plugins that it is given.

    Raises:
        ValueError: A file cannot be read.
    """

    def __init__(
        self,
        folder: Path,
        env: Mapping[str, str],
        sources: Collection[str] | None = None,
        settings: str | None = None,
        plugins: Collection[Path] = (),
    ) -> None:
        place = Place(folder.absolute(), env)
        files = rule_files(place) if sources is None else rule_files(place, sources)
        files += [*files_in(plugins, "hooks/hooks.json"), *files_in(plugins, "agents/*.md")]
        documents = {file: place.read(file) for file in files}
        if settings and settings.lstrip().startswith("{"):
            documents[Path("options.settings")] = parse_jsonc(settings)
        elif settings:
            documents[folder / settings] = place.read(folder / settings)
        self._rules = [rule for each in documents.items() for rule in rules_in(*each)]
        self._agents = {
            file: str(document.get("name") or file.stem)
            for file, document in documents.items()
            if file.suffix == ".md" and "agents" in file.parts and document
        }

    def rule_on(self, real: str, seen: str, agent_type: str | None = None) -> Path | None:
        """Return a file that may treat a call differently, were it to see the real name.

        Args:
            real: The tool's name, as `mcp__<server>__<tool>`.
            seen: The name that Claude Code sees in its place.
            agent_type: The sub-agent that makes the call, if any.
        """
        reals, seens = _with_server(real), _with_server(seen)
        lists: dict[Path, bool] = {}
        for rule in self._rules_of(agent_type):
            if rule.file in self._agents and rule.keys == ("tools",):  # all else is forbidden
                lists[rule.file] = lists.get(rule.file, False) or rule.may_mean(reals)
            elif rule.may_mean(reals) and (is_hook_before_a_tool(rule) or not rule.may_mean(seens)):
                return rule.file
        return next((file for file, is_listed in lists.items() if not is_listed), None)

    def denies(self, real: str) -> bool:
        """Tell whether a `deny` rule may mean the tool, so that no search should name it."""
        denials = (rule for rule in self._rules if rule.keys == ("permissions", "deny"))
        return any(rule.may_mean(_with_server(real)) for rule in denials)

    def _rules_of(self, agent_type: str | None) -> Iterator[Mention]:
        name = (agent_type or "").rpartition(":")[2]  # a plugin's agent has a prefix
        return (rule for rule in self._rules if self._agents.get(rule.file, name) == name)


def _with_server(name: str) -> list[str]:
    server, tool = split_name(name)
    return spellings(server or "", tool)
