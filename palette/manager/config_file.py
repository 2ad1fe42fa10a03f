"""Finds the palette's settings in each kind of file that may hold them."""

from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from palette.files import read_document, reading

_PALETTE_ROW, _SEARCH_ROW = "tool-palette", "tool-search"
# A row configures one of two DeepSeek Harness plugins, and these defaults imitate that plugin.
# Both load `maxResults` tools in each search, and their catalog only counts the tools.
_IMPLIED_BY_BOTH: dict[str, Any] = {"max_load_bytes": None, "max_catalog_bytes": 0}
_IMPLIED = {
    _PALETTE_ROW: _IMPLIED_BY_BOTH,
    _SEARCH_ROW: {**_IMPLIED_BY_BOTH, "enforce": False, "share_with_ancestors": False},
}


def read_settings(path: Path) -> Any:
    """Return the settings in a file, not yet validated."""
    document = read_document(path)
    with reading(path):
        match document:
            case list():
                return _from_rows(document)
            case {"tool": {"palette": settings}}:
                return settings
            case _ if path.name == "pyproject.toml":
                raise ValueError("it has no [tool.palette] table. Add one.")
        return {} if document is None else document


def _from_rows(patch: list[Any]) -> Any:
    """Return the settings in a DeepSeek Harness `cordis.patch.yml`."""
    entries = [entry for entry in patch if isinstance(entry, dict)]
    inserts = [entry["insert"] for entry in entries if isinstance(entry.get("insert"), list)]
    plugin_rows = [
        row
        for rows in (entries, *inserts)
        for row in rows
        if isinstance(row, dict) and row.get("id") in (_PALETTE_ROW, _SEARCH_ROW)
    ]
    disabled = {row["id"] for row in plugin_rows if row.get("disabled") is True}
    enabled = [row for row in plugin_rows if row["id"] not in disabled]
    configured = [row for row in enabled if row.get("config") is not None] or enabled[:1]
    if len(configured) != 1:
        raise ValueError(
            f"it needs one enabled row with `id: {_PALETTE_ROW}` or `id: {_SEARCH_ROW}`, "
            f"but has {len(configured)}."
        )
    row = configured[0]
    settings = {} if row.get("config") is None else row["config"]
    if not isinstance(settings, dict):
        raise ValueError(f"`config` of the row {row['id']} must be a plain mapping.")
    if row["id"] == _SEARCH_ROW and "defer" not in settings:
        raise ValueError(f"the row {_SEARCH_ROW} needs `defer`, the patterns to hide, in `config`.")
    implied = _IMPLIED[row["id"]]
    return {key: implied[key] for key in implied if to_camel(key) not in settings} | settings
