"""Reads a client's files as tolerantly as the client does.

A damaged skill or a stray file must not stop the gateway, so nothing here raises. A file that
cannot be parsed is returned as `Unparsed`, and any tool that its text names still counts as
restricted.
"""

import json
import os
import plistlib
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers.expat import ExpatError

import yaml

from palette.files import MAX_JSON_BYTES, parse_yaml, without_comments

_MAX_DEPTH = 12
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---", re.DOTALL | re.MULTILINE).match
_FIELDS = re.compile(r"""^["']?([\w-]+)["']?:(.*(?:\n(?!["']?[\w-]+["']?:).*)*)""", re.M).findall
_IS_PLAIN_LINE = re.compile(r"[ \t]*\w[^\n#]*\s*").fullmatch
_HAS_ANCHOR = re.compile(r"&\w").search
_QUICK_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_PARSE_ERRORS = (ValueError, RecursionError, yaml.YAMLError)


class Unparsed(NamedTuple):
    """A file that could not be parsed. `text` is None if it may concern any tool."""

    text: str | None


class FrontMatter(Mapping[str, Any]):
    """The header of a Markdown file. Few fields matter, so each is parsed only when it is read."""

    def __init__(self, text: str) -> None:
        header = _FRONT_MATTER(text)
        self._fields: dict[str, str] = dict(_FIELDS(header[1])) if header else {}

    def __getitem__(self, key: str) -> Any:
        return _field_value(self._fields[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)


def read_tolerantly(file: Path) -> Any:
    """Return a file's data, or None if it is absent or empty. A script's data is its text."""
    if file.suffix == ".plist":
        return _read_profile(file)
    try:
        if not file.is_file():
            return None
        if file.stat().st_size > MAX_JSON_BYTES:
            return Unparsed(None)
        text = file.read_text("utf-8-sig", errors="replace")
    except (OSError, ValueError):  # the client cannot read it either
        return None
    return parse_tolerantly(text, file.suffix.lower())


def parse_tolerantly(text: str, suffix: str) -> Any:
    try:
        match suffix:
            case ".md":
                return FrontMatter(text)
            case ".js" | ".ts" | ".mjs":
                return text
            case ".toml":
                return tomllib.loads(text)
            case ".yaml" | ".yml":
                return parse_yaml(text)
        return json.loads(without_comments(text).strip() or "null")
    except _PARSE_ERRORS:
        return Unparsed(text)


def files_in(folders: Iterable[Path], pattern: str) -> Iterator[Path]:
    """Yield `Path.glob`'s matches in each folder, but let `**` follow symlinks, as clients do."""
    start, is_recursive, name = pattern.partition("**/")
    for folder in folders:
        if not is_recursive:
            yield from sorted(folder.glob(pattern))
            continue
        for root in sorted(folder.glob(start.rstrip("/"))) if start else [folder]:
            yield from (file for file in _walk(root, set()) if fnmatch(file.name, name))


def _read_profile(file: Path) -> Any:
    """The system gives a profile to its client, so it holds even if the file cannot be read."""
    try:
        return plistlib.loads(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, ExpatError):
        return Unparsed(None)


def _walk(folder: Path, seen: set[str], depth: int = 0) -> Iterator[Path]:
    if depth > _MAX_DEPTH or (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            yield from _walk(path, seen, depth + 1) if os.path.isdir(path) else [path]


@lru_cache(maxsize=256)
def _field_value(text: str) -> Any:
    """Parse a front matter field. Clients accept invalid YAML, so that is returned as text."""
    if not _IS_PLAIN_LINE(text):
        with suppress(*_PARSE_ERRORS, TypeError, KeyError):
            source = f"value:{text}"
            # Only `parse_yaml` limits what aliases expand to.
            parsed = parse_yaml(source) if _HAS_ANCHOR(text) else yaml.load(source, _QUICK_LOADER)
            return parsed["value"]
    return text.strip()
