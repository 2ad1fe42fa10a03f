"""Adds and removes servers in a JSON or TOML config, preserving its other text and its comments.

The edits work on the text. As a safeguard, the result is parsed and compared with the intended
data.
"""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from palette.files import comments_in, parse_jsonc, without_comments

_SPACE = re.compile(r"[\s,:]*").match
_INDENT = re.compile(r'\s*\n([ \t]+)"').match
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+").fullmatch
_TOML_COMMENT = re.compile(
    r'''"""(?:\\.|[^\\])*?"""|\'{3}.*?\'{3}|"(?:\\.|[^"\\])*"|'[^']*'|(#[^\r\n]*)''', re.DOTALL
)


def edited(file: Path, text: str, keys: Sequence[str], changes: Mapping[str, Any]) -> str:
    """Return a config's text with `changes` applied to the table at `keys`.

    `changes` maps a server's name to its new entry, or to None to remove the server.

    Raises:
        ValueError: The new text would not parse to exactly the intended data.
    """
    table = expected = _parse(file, text)
    for key in keys:
        table = table.setdefault(key, {}) if isinstance(table, dict) else None
    if not isinstance(table, dict):
        raise ValueError(f"{file}: `{keys[-1]}` must hold servers by name.")
    add = {name: entry for name, entry in changes.items() if entry is not None}
    for name in changes:
        table.pop(name, None)
    table.update(add)
    edit = _edit_toml if _is_toml(file) else _edit_json
    bom = "\ufeff" if text.startswith("\ufeff") else ""
    with suppress(ValueError):
        new_text = edit(text.removeprefix(bom), keys, changes, add)
        if _parse(file, new_text) == expected:
            return bom + new_text
    raise ValueError(f"{file}: cannot edit it safely. Give each server a table of its own.")


def holds_all_of(file: Path, text: str, other: str, same_data: bool = False) -> bool:
    """Return whether `text` has every comment and value that `other` has.

    With `same_data`, `text` must also have no further values.
    """
    find = _toml_comments if _is_toml(file) else comments_in
    comments, other_comments = (Counter(map(str.strip, find(each))) for each in (text, other))
    data, other_data = _parse(file, text), _parse(file, other)
    has_values = data == other_data if same_data else _contains(data, other_data)
    return other_comments <= comments and has_values


def with_setting(text: str, line: str) -> str:
    """Put a line at the top of a TOML text, unless the text has that key."""
    body = text.removeprefix("\ufeff")
    if tomllib.loads(line).keys() <= tomllib.loads(body).keys():
        return text
    newline = "\r\n" if "\r\n" in text else "\n"
    return text.removesuffix(body) + line + newline + body


def without_setting(text: str, line: str) -> str:
    return re.sub(rf"{re.escape(line)}\r?\n", "", text, count=1)


def _contains(data: Any, other: Any) -> bool:
    if not (isinstance(data, dict) and isinstance(other, dict)):
        return bool(data == other)
    return all(key in data and _contains(data[key], value) for key, value in other.items())


def _is_toml(file: Path) -> bool:
    return file.suffix.lower() == ".toml"


def _parse(file: Path, text: str) -> Any:
    parse = tomllib.loads if _is_toml(file) else parse_jsonc
    return parse(text.removeprefix("\ufeff"))


def _toml_comments(text: str) -> list[str]:
    return [*filter(None, _TOML_COMMENT.findall(text))]


def _edit_json(
    text: str, keys: Sequence[str], remove: Collection[str], add: Mapping[str, Any]
) -> str:
    """Remove and add members of the JSON object at `keys`, creating the object if necessary."""
    plain = without_comments(text)
    opening = plain.index("{")
    for depth, key in enumerate(keys):
        values = {name: value for name, _, value, _ in _members(plain, opening)}
        if key not in values:
            return _edit_json(_edit_json(text, keys[:depth], (), {key: {}}), keys, remove, add)
        opening = values[key]
    members = [*_members(plain, opening)]
    closing = json.JSONDecoder().raw_decode(plain, opening)[1] - 1
    newline = "\r\n" if "\r\n" in text else "\n"
    line = text[text.rfind("\n", 0, opening) + 1 :]
    margin = line[: len(line) - len(line.lstrip(" \t"))]
    first = _INDENT(plain, opening + 1)
    indent = first[1] if first else margin + ("\t" if "\t" in margin else "  ")
    step = indent.removeprefix(margin) or "  "

    # Each member keeps its text and the comments around it. Only the commas are written anew.
    pieces: list[tuple[str, bool]] = []  # each text, and whether it is a member or a comment
    beside: dict[int, str] = {}  # end-of-line comments, by the index of their member

    def keep_comments(between: str, follows_member: bool) -> None:
        comments = [comment.rstrip("\r") for comment in comments_in(between)]
        if follows_member and comments and "\n" not in between[: between.index(comments[0])]:
            beside[len(pieces) - 1] = f" {comments.pop(0)}"
        pieces.extend((comment, False) for comment in comments)

    position, was_kept = opening + 1, False
    for name, start, _, end in members:
        keep_comments(text[position:start], was_kept)
        was_kept = name not in remove
        if was_kept:
            pieces.append((text[start:end], True))
        else:
            keep_comments(text[start:end], False)
        position = end
    keep_comments(text[position:closing], was_kept)
    for name, entry in add.items():
        member = f"{json.dumps(name)}: {json.dumps(entry, indent=step, ensure_ascii=False)}"
        pieces.append((member.replace("\n", newline + indent), True))
    last = max((at for at, (_, is_member) in enumerate(pieces) if is_member), default=0)
    lines = []
    for at, (piece, is_member) in enumerate(pieces):
        comma = "," if is_member and at < last else ""
        lines.append(indent + piece + comma + beside.get(at, ""))
    return text[: opening + 1] + newline.join(["", *lines, margin]) + text[closing:]


def _edit_toml(
    text: str, keys: Sequence[str], remove: Collection[str], add: Mapping[str, Any]
) -> str:
    """Drop the removed servers' statements, keep their comments, and append the new tables."""
    kept, table = [], list[str]()
    newline = "\r\n" if "\r\n" in text else "\n"
    for statement, path in _statements(text):
        is_header = statement.lstrip().startswith("[")
        table = path if is_header else table
        full = path if is_header else [*table, *path]
        is_removed = path and any(full[: len(keys) + 1] == [*keys, name] for name in remove)
        if is_removed:
            kept += [comment + newline for comment in _toml_comments(statement)]
        else:
            kept.append(statement)
    tables = [
        newline.join([f"[{'.'.join(map(_key, [*keys, name]))}]", *_pairs(entry)])
        for name, entry in add.items()
    ]
    return (newline * 2).join(filter(None, ["".join(kept).rstrip(), *tables])) + newline


def _members(plain: str, opening: int) -> Iterator[tuple[str, int, int, int]]:
    """Yield each member of a JSON object as its name, start, value's start, and end."""

    def skip(position: int) -> int:
        found = _SPACE(plain, position)
        return found.end() if found else position

    start = skip(opening + 1)
    while plain[start] != "}":
        name, end = json.JSONDecoder().raw_decode(plain, start)
        value = skip(end)
        _, end = json.JSONDecoder().raw_decode(plain, value)
        yield name, start, value, end
        start = skip(end)


def _statements(text: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each TOML comment, header or key-value pair, with the key path that it starts with."""
    statement = ""
    for line in text.split("\n"):
        statement += f"{line}\n"
        try:
            node: Any = tomllib.loads(statement)
        except tomllib.TOMLDecodeError:
            continue  # the value continues on the next line
        path = []
        while isinstance(node, dict) and len(node) == 1:
            [(key, node)] = node.items()
            path.append(key)
        yield statement, path
        statement = ""


def _pairs(table: Mapping[str, Any]) -> list[str]:
    return [f"{_key(key)} = {_value(value)}" for key, value in table.items()]


def _key(key: str) -> str:
    return key if _BARE_KEY(key) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pairs(value))} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(value, ensure_ascii=False)
