"""Finds Claude Code's installed and enabled plugins, and their files that can hold rules."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from palette.mcp_apps.documents import files_in
from palette.mcp_apps.mentions import list_at, table_at, value_at
from palette.mcp_apps.place import Place
from palette.mcp_apps.plugins import files_named_by, plugin_files


def active_plugin_files(
    place: Place, user: Path, folders: Iterable[Path], settings: Iterable[Path]
) -> Iterator[Path]:
    """Yield the files of every plugin that may be active.

    Args:
        place: Where Claude Code starts.
        user: The user's own folder, such as `~/.claude`.
        folders: The `.claude` folders whose skills it loads. A skill's folder may be a plugin.
        settings: The files that can switch a plugin off.
    """
    switches = [table_at(place.read(file), "enabledPlugins") for file in settings]

    def is_off(id: str) -> bool:
        values = [each[id] for each in switches if id in each]
        return bool(values) and all(value is False for value in values)

    roots = [place.path_in("CLAUDE_CODE_PLUGIN_CACHE_DIR") or user / "plugins"]
    for root in (*roots, *place.paths_in("CLAUDE_CODE_PLUGIN_SEED_DIR")):
        for id, folder in _installed(place, root):
            if not is_off(id):
                yield from plugin_files(place, [folder])
                yield from _marketplace_files(place, root, id, folder)
    for manifest in files_in(folders, "skills/*/.claude-plugin/plugin.json"):
        name = value_at(place.read(manifest), "name") or manifest.parents[1].name
        if not is_off(f"{name}@skills-dir"):
            yield from plugin_files(place, [manifest.parents[1]])
    yield from plugin_files(place, place.paths_in("CLAUDE_CODE_PLUGIN_DIRS"))


def _installed(place: Place, root: Path) -> Iterator[tuple[str, Path]]:
    """Yield the id and folder of each installed plugin, skipping uninstalled ones in the cache."""
    register = value_at(place.read(root / "installed_plugins.json"), "plugins")
    for id, installs in table_at(register).items():
        for install in installs if isinstance(installs, list) else [installs]:
            yield from ((id, Path(path)) for path in map(str, list_at(install, "installPath")))
    for folder in files_in([root], "cache/*/*/*"):
        id = f"{folder.parent.name}@{folder.parents[1].name}"
        is_registered = register is None or id in table_at(register)
        if is_registered and not (folder / ".orphaned_at").exists():
            yield id, folder


def _marketplace_files(place: Place, root: Path, id: str, folder: Path) -> Iterator[Path]:
    """Yield the files that a plugin's marketplace entry adds.

    That entry acts as a second manifest, so it is registered as a virtual file. If its `source` is
    a local folder, Claude Code reads the plugin there, so that folder's files count too.
    """
    name, _, market = id.rpartition("@")
    location = value_at(place.read(root / "known_marketplaces.json"), market, "installLocation")
    home = Path(str(location)) if location else root / "marketplaces" / market
    listing = home / ".claude-plugin" / "marketplace.json"
    entries: list[Any] = list_at(place.read(listing), "plugins")
    for entry in (each for each in entries if value_at(each, "name") == name):
        place.documents[entry_file := listing / name] = entry
        yield entry_file
        yield from files_named_by(place, entry, folder)
        if isinstance(source := entry.get("source"), str):
            yield from plugin_files(place, place.named(source, beside=home))
