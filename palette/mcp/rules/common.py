"""What the readers of each client's rules share."""

import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from palette.files import read_document


@dataclass
class Rules:
    """The limits on one server."""

    server: str
    fields: Any = field(repr=False)
    """Its entry as written."""
    disabled: bool = False
    denied: list[tuple[str, bool]] = field(default_factory=list)
    """Patterns of its tools, each with whether it denies or allows. The last that fits counts."""
    unhonoured: list[str] = field(default_factory=list)
    """Rules that we cannot apply, in words for the user."""


@dataclass
class Config:
    """The file that lists the servers. `client` is empty if its name does not tell whose it is."""

    client: str
    document: Any = field(repr=False)
    path: Path | None
    _files: dict[Path, Any] = field(default_factory=dict, init=False, repr=False)

    def read(self, file: Path) -> Any:
        """Return another file of the client's, or None if it is absent. It is read only once."""
        if file not in self._files:
            has_content = file.is_file() and file.stat().st_size
            self._files[file] = read_document(file) if has_content else None
        return self._files[file]

    def with_layers(self, files: Iterable[Path]) -> list[Any]:
        """Return the settings in `files`, and this config in its place among them, or else last."""
        own = self.path.absolute() if self.path else Path()
        paths = dict.fromkeys([*files, own])
        return [self.document if path == own else self.read(path) for path in paths]


def as_in_rules(name: str) -> str:
    """Spell a server's or tool's name as clients do for the model, and so in their rules."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def system_folder(linux: str, macos: str, windows: str) -> Path:
    """Return the folder in which an administrator keeps a client's settings."""
    folders = {"darwin": f"/Library/Application Support/{macos}", "win32": windows}
    return Path(folders.get(sys.platform, f"/etc/{linux}"))


def value_at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, Mapping) else None
    return document


def table_at(document: Any, *keys: str) -> Mapping[str, Any]:
    return found if isinstance(found := value_at(document, *keys), Mapping) else {}


def list_at(document: Any, *keys: str) -> list[Any]:
    """Return the list at `keys`. A single string counts as a list of one."""
    found = value_at(document, *keys)
    return found if isinstance(found, list) else [found] if isinstance(found, str) else []


def names_at(document: Any, *keys: str) -> list[str]:
    return [each for each in list_at(document, *keys) if isinstance(each, str)]


def tool_pattern(rule: str, *prefixes: str) -> str | None:
    """Turn a rule on full names into a pattern of one server's tools, if it concerns them."""
    start, star, rest = rule.partition("*")
    for prefix in prefixes:
        if rule.startswith(prefix) or rule == prefix.rstrip("_"):
            return rule[len(prefix) :] or "*"
        if star and prefix.startswith(start):
            return f"*{rest.removeprefix('__').removeprefix('_')}"
    return None
