"""Defines `Client`, which describes the ways in which one MCP client differs from another."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from palette.mcp_apps.documents import Unparsed
from palette.mcp_apps.mentions import Mention, mentions_in_text, table_at
from palette.mcp_apps.place import Place


class Table(NamedTuple):
    """The location of one mapping of server names to entries: a config file, and the keys in it."""

    file: Path
    keys: tuple[str, ...]
    project: Path | None
    """The project in which these servers apply. None for user-level servers, which apply in all."""


def _none(*_: Any) -> list[Any]:
    return []


@dataclass(frozen=True)
class Client:
    """One MCP client. The defaults describe a client with no rules outside a server's entry."""

    name: str
    owns: Callable[[Path, Any], bool] = lambda path, document: False
    """Returns whether a config that the user names belongs to this client."""

    # Where its servers are

    key: str = "mcpServers"
    project_configs: Sequence[str] = ()
    user_configs: Callable[[Place], list[Path]] = _none
    project_tables: Callable[[Path, Any, Place], list[Table]] = _none
    """Returns the tables for the current project that are stored in the user-level config."""

    # Where its rules are

    spellings: Callable[[str, str], list[str]] = _none
    """Returns the names by which a rule can refer to a server's tool, or to the whole server."""
    rule_files: Callable[[Place], Iterable[Path]] = _none
    """Returns the files other than its configs that can hold rules."""
    rules_in: Callable[[Path, Any, Place], Iterable[Mention]] = _none
    """Returns the rules and grants in one file, except those inside server entries."""
    defines_servers: Callable[[Path], bool] = lambda file: file.suffix != ".md"
    """Returns whether the client loads servers from a given config or rule file."""
    unreadable_rules: str = "on a command line or in a web console"
    """Where the user can set rules that are in no readable file. It completes a warning."""
    server_lists: Callable[[Path, Any], list[list[Any]]] = _none
    """Returns a file's allow-lists of servers."""
    known_projects: Callable[[Place], Iterable[str]] = _none
    """Returns the folders in which the user has run this client."""
    distrust: Callable[[Place, Table], list[Path]] = _none
    """Returns the files that mark the folder as untrusted, so that a table's servers cannot run."""
    approves: Callable[[Place, str], bool] = lambda place, server: True
    """Returns whether the user has approved this server from a project's config."""

    # How it runs a server

    is_editor: bool = False
    """An editor has a workspace. Other clients start a server in their own working directory."""
    inherited: str = "(?!)"
    """A regex for the environment variables that its servers inherit, beyond the basic ones."""
    timeout_unit: float | None = None
    """The unit of an entry's `timeout`, in seconds, if it is known."""
    redirect_uri: str = "http://127.0.0.1:{port}/callback"
    """Its OAuth redirect URI. A pre-registered OAuth client works only with this URI."""
    callback_port: int = 0
    """The port in `redirect_uri` if the entry names none. With 0, any free port is used."""

    # The gateway's entry

    variable: str | None = None
    """Its config's syntax for the environment variable NAME."""
    entry: Callable[[list[str], dict[str, str], list[str]], dict[str, Any]] | None = None
    """Builds an entry from a command line, an `env`, and the names of variables to pass on."""
    timeout_setting: tuple[str, int] | None = None
    """The key by which an entry limits a call, and how many of its units make a second."""
    stub: Callable[[Mapping[str, Any]], dict[str, Any] | None] = lambda entry: None
    """Returns the placeholder entry that must stay in the config when a user-level server moves."""
    overlays: Callable[[Place, str], dict[Path, Any]] = lambda place, server: {}
    """Returns the project entries that the client merges into a server's entry, outermost first."""
    setting_line: str = ""
    """A TOML line to add at the top of its config, unless the config already has that key."""
    has_tool_search: bool = False

    def configs(self, place: Place) -> dict[Path, Path | None]:
        """Map each config that the client may read to its project, the nearest config first."""
        users = self.user_configs(place)
        found: dict[Path, Path | None] = {
            folder / name: folder
            for folder in place.projects
            for name in self.project_configs
            if folder / name not in users
        }
        return found | dict.fromkeys(users)

    def project_of(self, file: Path, place: Place) -> Path | None:
        """Return the project folder that a config belongs to, or None if it has none."""
        if file in self.user_configs(place):
            return None
        ends = (Path(name).parts for name in sorted(self.project_configs, key=len, reverse=True))
        return next(
            (file.parents[len(end) - 1] for end in ends if file.parts[-len(end) :] == end), None
        )

    def mentions(self, files: Iterable[Path], place: Place) -> Iterator[Mention]:
        for file in dict.fromkeys(files):
            if isinstance(document := place.read(file), Unparsed):
                yield from mentions_in_text(file, document.text)
            elif document is not None:
                yield from self.rules_in(file, document, place)

    def tables(self, file: Path, project: Path | None, place: Place) -> Iterator[Table]:
        document = place.read(file)
        is_nested = bool(table_at(document, "mcp", "servers"))  # VS Code's settings, opencode 2
        yield from self.project_tables(file, document, place)
        yield Table(file, ("mcp", "servers") if is_nested else (self.key,), project)


def plain_entry(**more: Any) -> Callable[[list[str], dict[str, str], list[str]], dict[str, Any]]:
    return lambda command, env, _: {"command": command[0], "args": command[1:], "env": env, **more}
