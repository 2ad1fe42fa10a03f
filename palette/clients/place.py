"""Where a client is started, and the files that it finds from there."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from palette.files import MAX_SETTINGS_BYTES, parse_yaml, read_document, read_text, reading

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---", re.DOTALL | re.MULTILINE).match
_FIELD = re.compile(r"^([\w-]+):(.*(?:\n(?![\w-]+:).*)*)", re.MULTILINE).findall


@dataclass
class Place:
    """A starting folder and an environment. Each file is read only once."""

    folder: Path = field(default_factory=Path.cwd)
    env: Mapping[str, str] = field(default_factory=lambda: os.environ)
    _documents: dict[Path, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def home(self) -> Path:
        return self.path_in("USERPROFILE" if sys.platform == "win32" else "HOME") or Path.home()

    @property
    def projects(self) -> list[Path]:
        """The starting folder, and its parents up to the repository's root, if it is in one."""
        line = [self.folder, *self.folder.parents]
        roots = [at for at, folder in enumerate(line) if (folder / ".git").exists()]
        return line[: roots[0] + 1] if roots else line[:1]

    def path_in(self, variable: str) -> Path | None:
        return Path(self.env[variable]) if self.env.get(variable) else None

    def system_folder(self, linux: str, macos: str, windows: str) -> Path:
        """Return the folder in which an administrator keeps a client's settings."""
        folders = {"darwin": f"/Library/Application Support/{macos}", "win32": windows}
        return Path(folders.get(sys.platform, f"/etc/{linux}"))

    def read(self, file: Path) -> Any:
        """Return a file's data, or None if it is absent or empty. Raises ValueError."""
        if file not in self._documents:
            has_content = file.is_file() and file.stat().st_size
            reader = _front_matter if file.suffix == ".md" else read_document
            self._documents[file] = reader(file) if has_content else None
        return self._documents[file]


def files_in(folders: Iterable[Path], pattern: str) -> Iterator[Path]:
    for folder in folders:
        yield from sorted(folder.glob(pattern))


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
