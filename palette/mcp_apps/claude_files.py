"""Finds the rules in Claude Code's files that the Claude Agent SDK's adapter could bypass.

The adapter can run a tool under another name than its real one. Claude Code then cannot apply a
rule that matches the real name, so the adapter checks here first.
"""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from palette.mcp_apps.claude_code import CLIENT, rule_files, spellings
from palette.mcp_apps.documents import parse_tolerantly
from palette.mcp_apps.mentions import Mention, value_at
from palette.mcp_apps.place import Place
from palette.mcp_apps.plugins import plugin_files
from palette.runtime import split_name


class ClaudeFiles:
    """The restrictions in Claude Code's settings, agent, skill, command and plugin files.

    Args:
        folder: The folder in which Claude Code starts.
        env: Claude Code's environment variables.
        sources: Which of the `user`, `project` and `local` settings it reads. None means all.
        settings: The path or JSON text of an additional settings file.
        plugins: The folders of additional plugins.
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
        files += plugin_files(place, plugins)
        if settings and settings.lstrip().startswith("{"):
            place.documents[given := Path("options.settings")] = parse_tolerantly(settings, ".json")
            files.append(given)
        elif settings:
            files.append(folder / settings)
        self._rules = [each for each in CLIENT.mentions(files, place) if each.kind != "grant"]
        self._agents = {
            file: str(value_at(place.read(file), "name") or file.stem)
            for file in {rule.file for rule in self._rules}
            if _is_agent(file, place)
        }

    def rule_on(self, real: str, seen: str, agent_type: str | None = None) -> Path | None:
        """Return a file whose rules might treat the call differently under the tool's real name.

        Args:
            real: The tool's name, as `mcp__<server>__<tool>`.
            seen: The name that Claude Code sees in its place.
            agent_type: The sub-agent that makes the call, if any.
        """
        real_names, seen_names = _with_server(real), _with_server(seen)
        is_listed_in: dict[Path, bool] = {}
        for rule in self._rules_of(agent_type):
            # An agent's `tools` is an allow-list, which forbids every tool that it does not name.
            if rule.file in self._agents and rule.keys == ("tools",):
                is_listed_in[rule.file] = is_listed_in.get(rule.file) or rule.may_mean(real_names)
            elif rule.may_mean(real_names):
                is_still_enforced = rule.kind != "hook" and rule.may_mean(seen_names)
                if not is_still_enforced:
                    return rule.file
        return next((file for file, is_listed in is_listed_in.items() if not is_listed), None)

    def denies(self, real: str) -> bool:
        """Return whether a `deny` rule may match the tool, so that searches must omit it."""
        denials = (rule for rule in self._rules if rule.keys == ("permissions", "deny"))
        return any(rule.may_mean(_with_server(real)) for rule in denials)

    def _rules_of(self, agent_type: str | None) -> Iterator[Mention]:
        """Yield the rules that apply to all agents, and those in this agent's own file."""
        name = (agent_type or "").rpartition(":")[2]  # a plugin's agent has a prefix
        return (rule for rule in self._rules if self._agents.get(rule.file, name) == name)


def _is_agent(file: Path, place: Place) -> bool:
    """Return whether a file defines an agent, whose rules hold only for that agent.

    A plugin's manifest may put an agent in any folder, so a `tools` list also counts. In doubt, a
    file is no agent, and its rules hold for everyone.
    """
    kinds = [part for part in file.parts if part in ("agents", "skills", "commands")]
    kind, header = kinds[-1] if kinds else None, place.read(file)
    if file.suffix != ".md" or file.name == "SKILL.md" or kind in ("skills", "commands"):
        return False
    is_in_agents_folder = kind == "agents" and value_at(header, "name") is not None
    return is_in_agents_folder or value_at(header, "tools") is not None


def _with_server(name: str) -> list[str]:
    """Return the names by which a rule can match a tool or its whole server."""
    server, tool = split_name(name)
    return spellings(server or "", tool)
