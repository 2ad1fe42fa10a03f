"""Reads and writes the files that users name. Every error is a ValueError that names the file."""

import glob
import json
import os
import re
import shutil
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from secrets import token_hex
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

MAX_SETTINGS_BYTES = 1_000_000
MAX_JSON_BYTES = 20_000_000  # Claude Code keeps its history beside its servers
MAX_YAML_NODES = 1_000_000

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])", re.DOTALL)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any error about `path` in the block into a ValueError that names it."""
    try:
        yield
    except OSError as error:
        raise ValueError(f"{path}: cannot read it: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path}: it is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise ValueError(f"{path}: it is nested too deeply.") from None
    except ValidationError as error:
        raise ValueError(f"{path}: {problems(error)}.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: {' '.join(str(error).split())}") from None


def read_text(path: Path, max_bytes: int) -> str:
    if path.stat().st_size > max_bytes:
        raise ValueError(f"it is larger than the limit of {max_bytes:,} bytes.")
    return path.read_text(encoding="utf-8-sig")


def read_document(path: Path) -> Any:
    """The data in a TOML, YAML or JSON file. JSON may have comments and trailing commas."""
    with reading(path):
        match path.suffix.lower():
            case ".toml":
                return tomllib.loads(read_text(path, MAX_SETTINGS_BYTES))
            case ".yaml" | ".yml":
                return parse_yaml(read_text(path, MAX_SETTINGS_BYTES))
            case ".json" | ".jsonc":
                return parse_jsonc(read_text(path, MAX_JSON_BYTES))
        raise ValueError("its format is unknown. Name it *.toml, *.json or *.yaml.")


def read_hints(path: Path) -> dict[str, list[str]]:
    document = read_document(path)
    with reading(path):
        if not isinstance(document, dict):
            raise ValueError('it must map tools to phrases, as in {"refund": ["pay back"]}.')
        return TypeAdapter(dict[str, list[str]]).validate_python(document)


class ChangedMeanwhile(ValueError):
    """Another program has saved a file since it was read."""


def write_text(path: Path, text: str, mode: int = 0o666, replacing: str | None = None) -> None:
    """Replace a file whole or not at all, and only if it still holds `replacing`, if given.

    One that exists keeps its mode and owner, and a link stays one.
    """
    target = path.resolve()
    temporary = target.with_name(f".{target.name}.{token_hex(4)}")
    try:
        exists = target.exists()
        with open(os.open(temporary, _CREATE, 0o600 if exists else mode), "wb") as file:
            file.write(text.encode(errors="replace"))
            file.flush()
            os.fsync(file.fileno())
        _copy_owner(target if exists else target.parent, temporary)
        if exists:
            shutil.copymode(target, temporary)
        if replacing is not None and target.read_bytes() != replacing.encode():
            raise ChangedMeanwhile(f"{path} keeps changing. Close its program, and try again.")
        temporary.replace(target)
    except OSError as error:
        raise ValueError(f"{path}: cannot write it: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def remove_leftovers(path: Path) -> None:
    """Remove the temporary files of a `write_text` that was killed."""
    target = path.resolve()
    for each in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}"):
        with suppress(OSError):
            each.unlink()


def make_folder(path: Path) -> None:
    """Make a folder that is its user's alone, and its parents."""
    if not path.is_dir():
        make_folder(path.parent)
        with reading(path):
            path.mkdir(mode=0o700, exist_ok=True)
        _copy_owner(path.parent, path)


def _copy_owner(source: Path, path: Path) -> None:
    """Under sudo, a file would otherwise become root's."""
    if hasattr(os, "chown"):
        with suppress(PermissionError):
            os.chown(path, source.stat().st_uid, source.stat().st_gid)


def problems(error: ValidationError) -> str:
    """The first few problems by key, without the values, which may be secrets."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'top level'}: "
        + (
            "unknown key"
            if problem["type"] == "extra_forbidden"
            else problem["msg"].removeprefix("Value error, ")
        )
        for problem in error.errors()[:5]
    )


def without_comments(text: str) -> str:
    """JSON with blanks in place of its comments and trailing commas, so that positions hold."""
    # Not a JSON5 parser, which would take "C:\Programs" for "C:Programs".
    for extra in (_COMMENT, _TRAILING_COMMA):
        text = extra.sub(lambda found: re.sub(".", " ", found[1]) if found[1] else found[0], text)
    return text


def comments_in(text: str) -> list[str]:
    return [found[1] for found in _COMMENT.finditer(text) if found[1]]


def parse_yaml(text: str) -> Any:
    return yaml.load(text, _Loader)


def parse_jsonc(text: str) -> Any:
    plain = without_comments(text)
    # A comment that is never closed may hide content, so the parser is left to point at it.
    if not plain.strip() and text.count("/*") <= text.count("*/"):
        raise ValueError("it is empty.")
    return json.loads(plain, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(unique := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it repeats the key {key!r}.")
    return unique


class _Loader(yaml.SafeLoader):
    """Leaves values with other programs' tags, such as `!!js`, as nodes that nothing accepts."""

    def construct_document(self, node: yaml.Node) -> Any:
        @cache
        def size(node: yaml.Node) -> int:
            if isinstance(node, yaml.MappingNode):
                _refuse_repeated_keys(node)
                return 1 + sum(size(key) + size(value) for key, value in node.value)
            return 1 + (sum(map(size, node.value)) if isinstance(node, yaml.SequenceNode) else 0)

        if size(node) > MAX_YAML_NODES:
            raise ValueError(f"its aliases expand to over {MAX_YAML_NODES:,} values.")
        return super().construct_document(node)


_Loader.add_constructor(None, lambda loader, node: node)


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode) and key.value != "<<":
            if key.value in seen:
                raise ValueError(f"line {key.start_mark.line + 1} repeats the key {key.value!r}.")
            seen.add(key.value)
