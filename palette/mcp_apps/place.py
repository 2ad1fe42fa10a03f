"""The folder and environment in which a client starts, which decide the files that it reads."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.request import url2pathname

from palette.mcp_apps.documents import parse_tolerantly, read_tolerantly

WORKSPACE = "PALETTE_WORKSPACE"
"""The variable in which an editor tells the gateway its workspace."""


@dataclass
class Place:
    """A client's working directory and environment, with a cache of the files read from there."""

    folder: Path = field(default_factory=Path.cwd)
    env: Mapping[str, str] = field(default_factory=lambda: os.environ)
    documents: dict[Path, Any] = field(default_factory=dict, repr=False)

    @property
    def home(self) -> Path:
        return self.path_in("USERPROFILE" if sys.platform == "win32" else "HOME") or Path.home()

    @property
    def projects(self) -> list[Path]:
        """The starting folder and its parents, nearest first.

        The list ends at the repository's root. Outside a repository, it ends below the home folder.
        """
        line = [self.folder, *self.folder.parents]
        roots = [at for at, folder in enumerate(line) if (folder / ".git").exists()]
        if roots:
            return line[: roots[0] + 1]
        return [self.folder, *takewhile(lambda folder: folder != self.home, line[1:-1])]

    @property
    def main_checkouts(self) -> list[Path]:
        """The repository's main checkout if the project is a git worktree, or else nothing."""
        root = self.projects[-1]
        with suppress(OSError, ValueError):  # `.git` is a file only in a worktree or a submodule
            own = root / (root / ".git").read_text("utf-8").removeprefix("gitdir:").strip()
            return [(own / (own / "commondir").read_text("utf-8").strip()).resolve().parent]
        return []

    @property
    def xdg_config(self) -> Path:
        return self.path_in("XDG_CONFIG_HOME") or self.home / ".config"

    @property
    def applications(self) -> Path:
        """Where desktop applications keep their settings."""
        if sys.platform == "win32":
            return self.path_in("APPDATA") or self.home / "AppData" / "Roaming"
        is_mac = sys.platform == "darwin"
        return self.home / "Library" / "Application Support" if is_mac else self.xdg_config

    def key_in(self, table: Iterable[str], folder: Path) -> str | None:
        """Return the table's key for a folder. On Windows and macOS, keys vary in case."""
        as_stored = str.lower if sys.platform == "darwin" else os.path.normcase
        wanted = as_stored(str(folder))
        keys = [key for key in table if as_stored(key) == wanted]
        return str(folder) if str(folder) in keys else next(iter(keys), None)

    def path_in(self, variable: str) -> Path | None:
        """Return the path in an environment variable, or None if that is unset or empty."""
        return Path(self.env[variable]) if self.env.get(variable) else None

    def system_folder(self, linux: str, macos: str, windows: str) -> Path:
        """Return the folder in which an administrator keeps a client's settings."""
        folders = {"darwin": f"/Library/Application Support/{macos}", "win32": windows}
        return Path(folders.get(sys.platform, f"/etc/{linux}"))

    def paths_in(self, variable: str) -> list[Path]:
        return [Path(each) for each in self.env.get(variable, "").split(os.pathsep) if each]

    def named(self, path: object, beside: Path | None = None) -> list[Path]:
        """Return the paths that a setting's path may refer to.

        A relative path is resolved against `beside`, or else against each project folder.
        """
        text = str(path).replace("${workspaceFolder}/", "")
        if text.startswith("file://"):
            text = url2pathname(text.removeprefix("file://").removeprefix("localhost"))
        if text.startswith("~/"):
            return [self.home / text[2:]]
        bases = [beside] if beside else self.projects
        return [*dict.fromkeys(Path(os.path.normpath(base / text)) for base in bases)]

    def read(self, file: Path) -> Any:
        """Return a file's data, or None if it is absent or empty."""
        if file not in self.documents:
            self.documents[file] = read_tolerantly(file)
        return self.documents[file]

    def variable_as_file(self, variable: str) -> Path:
        """Register a variable's JSON as the virtual file `$VARIABLE`, and return that path."""
        file = Path(f"${variable}")
        self.documents[file] = parse_tolerantly(self.env.get(variable, ""), ".json")
        return file
