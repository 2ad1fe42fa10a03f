"""opencode."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from palette.clients.client import Client
from palette.clients.mentions import (
    Kind,
    Mention,
    mentions_at,
    mentions_in,
    plain,
    table_at,
    value_at,
)
from palette.clients.place import Place, files_in
from palette.files import parse_jsonc, reading

_NAMES = ("opencode.json", "opencode.jsonc")
_INLINE = "OPENCODE_CONFIG_CONTENT"


def _user_configs(place: Place) -> list[Path]:
    folders = filter(None, [place.xdg_config / "opencode", place.path_in("OPENCODE_CONFIG_DIR")])
    files = [folder / name for folder in folders for name in (*_NAMES, "config.json")]
    return [*files, *filter(None, [place.path_in("OPENCODE_CONFIG")])]


def _rule_files(place: Place) -> Iterator[Path]:
    system = place.system_folder("opencode", "opencode", "C:/ProgramData/opencode")
    folders = [
        system,
        place.xdg_config / "opencode",
        *filter(None, [place.path_in("OPENCODE_CONFIG_DIR")]),
    ]
    folders += [folder / ".opencode" for folder in (*place.projects, place.home)]
    for pattern in (*_NAMES, "agent*/**/*.md", "mode*/*.md", "plugin*/*.[jt]s"):
        yield from files_in(folders, pattern)
    if text := place.env.get(_INLINE):
        with reading(inline := Path(f"${_INLINE}")):
            place.documents[inline] = parse_jsonc(text)
        yield inline


def _rules_in(file: Path, document: Any, place: Place) -> Iterator[Mention]:
    if isinstance(document, str) and "tool.execute.before" in document:
        yield Mention(file, ("plugin",), "*", "hook")
    for key in ("tools", "permission"):
        table = value_at(document, key)
        for name, action in ({"*": table} if isinstance(table, str) else table_at(table)).items():
            actions = [*action.values()] if isinstance(action, dict) else [action]
            # What an agent's file grants may be all that this agent has.
            if file.suffix == ".md":
                yield Mention(file, (key,), name)
            elif not all(each in (True, "allow") for each in actions):
                kind: Kind = "denial" if "deny" in actions or False in actions else "rule"
                yield Mention(file, (key,), name, kind)
    for key in ("agent", "agents", "mode"):
        for name in table_at(document, key):
            for table in ("tools", "permission"):
                yield from mentions_in(file, [*table_at(document, key, name, table)], key, table)
            yield from mentions_at(file, document, key, name, "permissions")
    for key in ("permissions", "experimental"):
        yield from mentions_at(file, document, key)


def _entry(command: list[str], env: dict[str, str], _: list[str]) -> dict[str, Any]:
    return {"type": "local", "command": command, "environment": env, "timeout": 600_000}


CLIENT = Client(
    "opencode",
    owns=lambda path, document: path.stem == "opencode" or "mcp" in document,
    key="mcp",
    project_configs=[*_NAMES, *(f".opencode/{name}" for name in _NAMES)],
    user_configs=_user_configs,
    spellings=lambda server, tool: [f"{plain(server)}_{plain(tool)}"],
    rule_files=_rule_files,
    rules_in=_rules_in,
    inherited=".*",
    variable="{env:NAME}",
    entry=_entry,
)
