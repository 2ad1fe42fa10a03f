"""Where a client is started, and the files that it finds from there."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml

from palette.files import (
    MAX_JSON_BYTES,
    MAX_SETTINGS_BYTES,
    parse_yaml,
    read_document,
    read_text,
    reading,
)

WORKSPACE = "PALETTE_WORKSPACE"
"""The variable in which an editor tells the gateway its workspace."""

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---", re.DOTALL | re.MULTILINE).match
_FIELD = re.compile(r"^([\w-]+):(.*(?:\n(?![\w-]+:).*)*)", re.MULTILINE).findall


@dataclass
class Place:
    """A starting folder and an environment. Each file is read only once."""

    folder: Path = field(default_factory=Path.cwd)
    env: Mapping[str, str] = field(default_factory=lambda: os.environ)
    documents: dict[Path, Any] = field(default_factory=dict, repr=False)

    @property
    def home(self) -> Path:
        return self.path_in("USERPROFILE" if sys.platform == "win32" else "HOME") or Path.home()

    @property
    def projects(self) -> list[Path]:
        """The starting folder, and its parents up to the repository's root, or else below home."""
        line = [self.folder, *self.folder.parents]
        roots = [at for at, folder in enumerate(line) if (folder / ".git").exists()]
        if roots:
            return line[: roots[0] + 1]
        return [self.folder, *takewhile(lambda folder: folder != self.home, line[1:-1])]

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
        """Find a folder among a table's keys. On Windows their slashes and case vary."""
        wanted = os.path.normcase(folder)
        return next((key for key in table if os.path.normcase(key) == wanted), None)

    def path_in(self, variable: str) -> Path | None:
        return Path(self.env[variable]) if self.env.get(variable) else None

    def system_folder(self, linux: str, macos: str, windows: str) -> Path:
        """Return the folder in which an administrator keeps a client's settings."""
        folders = {"darwin": f"/Library/Application Support/{macos}", "win32": windows}
        return Path(folders.get(sys.platform, f"/etc/{linux}"))

    def read(self, file: Path) -> Any:
        """Return a file's data, or None if it is absent or empty. Raises ValueError."""
        if file not in self.documents:
            with reading(file):
                has_content = file.is_file() and file.stat().st_size
            readers = {".md": _front_matter, ".js": _script, ".ts": _script}
            reader = readers.get(file.suffix, read_document)
            self.documents[file] = reader(file) if has_content else None
        return self.documents[file]


def files_in(folders: Iterable[Path], pattern: str) -> Iterator[Path]:
    for folder in folders:
        yield from sorted(folder.glob(pattern))


def _script(file: Path) -> str:
    with reading(file):
        return read_text(file, MAX_JSON_BYTES)


def _front_matter(file: Path) -> dict[str, Any]:
    """Clients take a header that is not quite YAML, so a field that is none stays text."""
    with reading(file):
        header = _FRONT_MATTER(read_text(file, MAX_SETTINGS_BYTES))
    return {key: _as_yaml(key, text) for key, text in _FIELD(header[1] if header else "")}


def _as_yaml(key: str, text: str) -> Any:
    try:
        return parse_yaml(f"{key}:{text}")[key]
    except (ValueError, TypeError, KeyError, yaml.YAMLError):
        return text.strip()
