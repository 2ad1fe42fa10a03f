"""What Claude Code's files say about a call that the Claude Agent SDK's adapter hides from it."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from palette.clients.claude_code import CLIENT, rule_files, spellings
from palette.clients.documents import parse_tolerantly
from palette.clients.mentions import Mention, value_at
from palette.clients.place import Place
from palette.clients.plugins import plugin_files
from palette.runtime import split_name


class ClaudeFiles:
    """Claude Code's settings and agent files, as far as they may concern a call that it cannot see.

    Args:
        folder: Where Claude Code starts.
        env: Its environment.
        sources: Which of `user`, `project` and `local` it reads. None means all.
        settings: One more file of settings, or its JSON text.
        plugins: The folders of plugins that it is given.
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
            elif rule.may_mean(reals) and (rule.kind == "hook" or not rule.may_mean(seens)):
                return rule.file
        return next((file for file, is_listed in lists.items() if not is_listed), None)

    def denies(self, real: str) -> bool:
        """Tell whether a `deny` rule may mean the tool, so that no search should name it."""
        denials = (rule for rule in self._rules if rule.keys == ("permissions", "deny"))
        return any(rule.may_mean(_with_server(real)) for rule in denials)

    def _rules_of(self, agent_type: str | None) -> Iterator[Mention]:
        name = (agent_type or "").rpartition(":")[2]  # a plugin's agent has a prefix
        return (rule for rule in self._rules if self._agents.get(rule.file, name) == name)


def _is_agent(file: Path, place: Place) -> bool:
    """A plugin's manifest may put an agent in any folder. Only agents have a list of `tools`."""
    has_tools = value_at(place.read(file), "tools") is not None
    return file.suffix == ".md" and ("agents" in file.parts or has_tools)


def _with_server(name: str) -> list[str]:
    server, tool = split_name(name)
    return spellings(server or "", tool)
