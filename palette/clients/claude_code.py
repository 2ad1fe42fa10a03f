"""Claude Code, which the Claude Agent SDK runs too."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from palette.clients.client import Client, Table, plain_entry
from palette.clients.mentions import (
    Mention,
    hooks_before,
    list_at,
    mentions_at,
    mentions_in,
    plain,
    table_at,
    value_at,
    without,
)
from palette.clients.place import Place, files_in
from palette.files import parse_jsonc
from palette.runtime import split_name

_GRANTS = ("allowed-tools", "allowedMcpServers", "enabledMcpjsonServers", "keywords")
_SWITCHES = ("disabledMcpServers", "disabledMcpjsonServers")


def spellings(server: str, tool: str) -> list[str]:
    return [f"mcp__{plain(server)}__{plain(tool)}", f"mcp__{plain(server)}"]


def rule_files(place: Place, sources: Collection[str] = ("user", "project", "local")) -> list[Path]:
    """The settings, and the files of agents, skills, commands and plugins, which hold rules too."""
    managed = place.system_folder("claude-code", "ClaudeCode", "C:/Program Files/ClaudeCode")
    user = place.path_in("CLAUDE_CONFIG_DIR") or place.home / ".claude"
    projects = [folder / ".claude" for folder in place.projects]
    folders = [*[user] * ("user" in sources), *projects * ("project" in sources)]
    return [
        managed / "managed-settings.json",
        managed / "managed-mcp.json",
        user / "remote-settings.json",
        *files_in(place.folder.parents, ".mcp.json"),
        *files_in([managed], "managed-settings.d/*.json"),
        *(folder / "settings.json" for folder in folders),
        *files_in(projects * ("local" in sources), "settings.local.json"),
        *files_in([managed / ".claude", *folders], "agents/**/*.md"),
        *files_in(folders, "skills/*/SKILL.md"),
        *files_in(folders, "commands/**/*.md"),
        *plugin_files([*files_in(folders, "plugins/cache/*/*/*")]),
    ]


def plugin_files(plugins: Collection[Path]) -> Iterator[Path]:
    for pattern in (
        ".claude-plugin/plugin.json",
        "hooks/*.json",
        "agents/*.md",
        "skills/*/SKILL.md",
    ):
        yield from files_in(plugins, pattern)


def shared_files(place: Place) -> Iterator[Path]:
    """Its hooks and agents, which Cursor and VS Code take over."""
    folders = [folder / ".claude" for folder in (place.home, *place.projects)]
    yield from (*files_in(folders, "settings*.json"), *files_in(folders, "agents/*.md"))


def rules_in(file: Path, document: Any, place: Place) -> Iterator[Mention]:
    if file.name == ".claude.json":  # the rest of it is history, and other projects
        for scope in (document, _project_state(document, place)):
            for key in _SWITCHES:
                yield from mentions_at(file, scope, key, kind="denial")
        return
    defines_servers = file.suffix != ".md"  # an agent's file names those that it may use
    apart = ("permissions", "deniedMcpServers", *_GRANTS, *["mcpServers"] * defines_servers)
    if file.name != ".mcp.json":
        yield from mentions_in(file, without(document, *apart))
    yield from mentions_at(file, document, "permissions", "ask")
    yield from mentions_at(file, document, "permissions", "deny", kind="denial")
    yield from hooks_before(file, document, "PreToolUse", "PermissionRequest")
    for denied in list_at(document, "deniedMcpServers"):
        command = " ".join(map(str, list_at(denied, "serverCommand")))
        yield from mentions_in(file, command or denied, "deniedMcpServers", kind="denial")


def _server_lists(file: Path, document: Any) -> list[list[Any]]:
    if file.name == "managed-mcp.json" and document is not None:
        return [[]]  # with this file, no other server runs
    if value_at(document, "allowedMcpServers") is None:
        return []
    return [[value_at(each, "serverName") for each in list_at(document, "allowedMcpServers")]]


def _state_file(place: Place) -> Path:
    return (place.path_in("CLAUDE_CONFIG_DIR") or place.home) / ".claude.json"


def _project_key(document: Any, place: Place) -> str | None:
    """It files a project under its repository's root."""
    root = [folder for folder in place.projects[-1:] if (folder / ".git").exists()]
    keys = (place.key_in(table_at(document, "projects"), each) for each in (*root, place.folder))
    return next(filter(None, keys), None)


def _project_state(document: Any, place: Place) -> Any:
    return value_at(document, "projects", _project_key(document, place) or "")


def _project_tables(file: Path, document: Any, place: Place) -> list[Table]:
    key = _project_key(document, place)
    return [Table(file, ("projects", key, "mcpServers"), Path(key))] if key else []


def _approves(place: Place, server: str) -> bool:
    files = rule_files(place, ("user", "local"))  # a project cannot approve itself
    settings = [place.read(file) for file in files if file.suffix == ".json"]
    return any(
        value_at(each, "enableAllProjectMcpServers") is True
        or server in list_at(each, "enabledMcpjsonServers")
        for each in (_project_state(place.read(_state_file(place)), place), *settings)
    )


CLIENT = Client(
    "claude-code",
    owns=lambda path, document: (
        path.name in (".mcp.json", ".claude.json") or "projects" in document
    ),
    project_configs=[".mcp.json"],
    user_configs=lambda place: [_state_file(place)],
    project_tables=_project_tables,
    spellings=spellings,
    rule_files=rule_files,
    rules_in=rules_in,
    server_lists=_server_lists,
    approves=_approves,
    inherited=".*",
    variable="${NAME:-}",
    entry=plain_entry(type="stdio", alwaysLoad=True),  # or its own search would hide ours
    has_tool_search=True,
)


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
        files += plugin_files(plugins)
        documents = {file: place.read(file) for file in files}
        if settings and settings.lstrip().startswith("{"):
            documents[Path("options.settings")] = parse_jsonc(settings)
        elif settings:
            documents[folder / settings] = place.read(folder / settings)
        self._rules = [rule for each in documents.items() for rule in rules_in(*each, place)]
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


def _with_server(name: str) -> list[str]:
    server, tool = split_name(name)
    return spellings(server or "", tool)
