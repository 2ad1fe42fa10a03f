"""The facts by which one MCP client differs from another."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from palette.clients.documents import Unparsed
from palette.clients.mentions import Mention, mentions_in_text, table_at
from palette.clients.place import Place


class Table(NamedTuple):
    """One table of servers in a config."""

    file: Path
    keys: tuple[str, ...]
    project: Path | None
    """Where its servers apply. None for the user's own, which apply everywhere."""


def _none(*_: Any) -> list[Any]:
    return []


@dataclass(frozen=True)
class Client:
    """The defaults are those of a client that has no rules outside a server's entry."""

    name: str
    owns: Callable[[Path, Any], bool] = lambda path, document: False
    """Whether a config that the user names is this client's."""

    # Where its servers are

    key: str = "mcpServers"
    project_configs: Sequence[str] = ()
    user_configs: Callable[[Place], list[Path]] = _none
    project_tables: Callable[[Path, Any, Place], list[Table]] = _none
    """The tables for one project that stand in the user's own config."""

    # Where its rules are

    spellings: Callable[[str, str], list[str]] = _none
    """The names by which a rule can mean one tool of a server, or all of them."""
    rule_files: Callable[[Place], Iterable[Path]] = _none
    """Beside its configs."""
    rules_in: Callable[[Path, Any, Place], Iterable[Mention]] = _none
    """The rules and grants in one file, apart from those in its servers' entries."""
    defines_servers: Callable[[Path], bool] = lambda file: file.suffix != ".md"
    """Whether the client takes servers from one of those files."""
    unreadable_rules: str = "on a command line or in a web console"
    """Where else it keeps rules, which no file shows."""
    server_lists: Callable[[Path, Any], list[list[Any]]] = _none
    """A file's lists of the only servers that may run."""
    known_projects: Callable[[Place], Iterable[str]] = _none
    """The folders in which the user has worked with it."""
    distrust: Callable[[Place, Table], list[Path]] = _none
    """The files in which the user has said not to trust the folder that a table needs."""
    approves: Callable[[Place, str], bool] = lambda place, server: True
    """Whether the user has let it start this server of a project's config."""

    # How it runs a server

    is_editor: bool = False
    """An editor has a workspace. The others start a server in the folder that they start in."""
    inherited: str = "(?!)"
    """A pattern of the variables that its servers get, beside the most basic ones."""
    timeout_unit: float | None = None
    """Of `timeout`, in seconds, if it is known."""
    redirect_uri: str = "http://127.0.0.1:{port}/callback"
    """Where a sign-in comes back, which an OAuth client that was registered for it must match."""
    callback_port: int = 0
    """The port in that address, if the entry names none. With 0, any free port is used."""

    # The gateway's entry

    variable: str | None = None
    """How its config refers to the variable NAME."""
    entry: Callable[[list[str], dict[str, str], list[str]], dict[str, Any]] | None = None
    """Makes an entry of a command, its `env`, and the variables that it needs."""
    stub: Callable[[Mapping[str, Any]], dict[str, Any] | None] = lambda entry: None
    """What must stay behind of a server of the user's that moves."""
    overlays: Callable[[Place, str], dict[Path, Any]] = lambda place, server: {}
    """The projects' entries that the client would merge into that server's, outermost first."""
    setting_line: str = ""
    """A line of TOML that its config needs at the top, unless it has that key already."""
    has_tool_search: bool = False

    def configs(self, place: Place) -> dict[Path, Path | None]:
        """Map each config that it may read to the project that it is for, the nearest first."""
        users = self.user_configs(place)
        found: dict[Path, Path | None] = {
            folder / name: folder
            for folder in place.projects
            for name in self.project_configs
            if folder / name not in users
        }
        return found | dict.fromkeys(users)

    def project_of(self, file: Path, place: Place) -> Path | None:
        """Return the folder that a config is for, if it is in a project's place for one."""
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
