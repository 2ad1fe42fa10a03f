"""Finds the files of a plugin that can hold rules. All clients use a similar plugin layout."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from palette.mcp_apps.documents import files_in
from palette.mcp_apps.mentions import list_at
from palette.mcp_apps.place import Place

_MANIFESTS = ("plugin.json", ".*plugin/plugin.json", ".github/plugin/plugin.json")
_USUAL_FILES = (
    "hooks.json",
    "hooks/hooks.json",
    "com.*/hooks/hooks.json",
    "agents/**/*.md",
    "com.*/agents/*.md",
    "commands/**/*.md",
    "skills/*/SKILL.md",
)
_IN_A_NAMED_FOLDER = {
    "hooks": ["*.json"],
    "agents": ["**/*.md"],
    "commands": ["**/*.md"],
    "skills": ["SKILL.md", "*/SKILL.md"],
}


def plugin_files(place: Place, plugins: Iterable[Path]) -> Iterator[Path]:
    for plugin in plugins:
        for pattern in _USUAL_FILES:
            yield from files_in([plugin], pattern)
        for pattern in _MANIFESTS:
            for manifest in files_in([plugin], pattern):
                yield manifest
                yield from files_named_by(place, place.read(manifest), plugin)


def files_named_by(place: Place, manifest: Any, plugin: Path) -> Iterator[Path]:
    """Yield the hook, agent, command and skill files that a plugin's manifest points to."""
    for key, patterns in _IN_A_NAMED_FOLDER.items():
        for name in list_at(manifest, key):
            if isinstance(name, str):
                relative = name.replace("${CLAUDE_PLUGIN_ROOT}", ".")
                yield from files_at(place.named(relative, beside=plugin), *patterns)


def files_at(paths: Iterable[Path], *patterns: str) -> Iterator[Path]:
    """Yield each path that is a file, and the matching files in each that is a folder."""
    for path in paths:
        if path.suffix and not os.path.isdir(path):
            yield path
        else:
            yield from (file for pattern in patterns for file in files_in([path], pattern))
