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
MAX_JSON_BYTES = 20_000_000  # Claude Code keeps its history in the same file as its MCP servers
MAX_YAML_NODES = 1_000_000

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
# Both patterns match strings first, so that a `//` or a comma inside a string is skipped.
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
    """Parse a TOML, YAML or JSON file. JSON may have comments and trailing commas."""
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
    """Read a file that maps tool names to extra search phrases."""
    document = read_document(path)
    with reading(path):
        if not isinstance(document, dict):
            raise ValueError('it must map tools to phrases, as in {"refund": ["pay back"]}.')
        return TypeAdapter(dict[str, list[str]]).validate_python(document)


class ChangedMeanwhile(ValueError):
    """Another program has saved a file since it was read."""


def write_text(path: Path, text: str, mode: int = 0o666, replacing: str | None = None) -> None:
    """Write a file atomically. An existing file keeps its mode and owner, and a symlink is kept.

    Args:
        path: The file to write.
        text: The new content.
        mode: The permissions of the file, if it is new.
        replacing: The content that the caller read. If given, the file must still have it.

    Raises:
        ChangedMeanwhile: The file's content is no longer `replacing`.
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
    """Create a folder and any missing parents, accessible only to their owner."""
    if not path.is_dir():
        make_folder(path.parent)
        with reading(path):
            path.mkdir(mode=0o700, exist_ok=True)
        _copy_owner(path.parent, path)


def _copy_owner(source: Path, path: Path) -> None:
    """Give `path` the owner of `source`. Under sudo, it would otherwise belong to root."""
    if hasattr(os, "chown"):
        with suppress(PermissionError):
            os.chown(path, source.stat().st_uid, source.stat().st_gid)


def problems(error: ValidationError) -> str:
    """Describe the first few problems by key. Values are left out, as they may be secrets."""
    descriptions = []
    for problem in error.errors()[:5]:
        key = ".".join(map(str, problem["loc"])) or "top level"
        if problem["type"] == "extra_forbidden":
            message = "unknown key"
        else:
            message = problem["msg"].removeprefix("Value error, ")
        descriptions.append(f"{key}: {message}")
    return "; ".join(descriptions)


def without_comments(text: str) -> str:
    """Replace the comments and trailing commas in JSON with spaces, which preserves positions."""
    # A JSON5 parser is not used, because it would silently read "C:\Programs" as "C:Programs".
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(_blank_unless_string, text)
    return text


def _blank_unless_string(found: re.Match[str]) -> str:
    return re.sub(".", " ", found[1]) if found[1] else found[0]


def comments_in(text: str) -> list[str]:
    return [found[1] for found in _COMMENT.finditer(text) if found[1]]


def parse_yaml(text: str) -> Any:
    return yaml.load(text, _Loader)


def parse_jsonc(text: str) -> Any:
    plain = without_comments(text)
    # An unclosed comment may hide content, so let the parser report an error instead of "empty".
    if not plain.strip() and text.count("/*") <= text.count("*/"):
        raise ValueError("it is empty.")
    return json.loads(plain, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    unique = dict(pairs)
    if len(unique) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it repeats the key {key!r}.")
    return unique


class _Loader(yaml.SafeLoader):
    """A safe YAML loader that also refuses repeated keys and huge alias expansions.

    A value with another program's tag, such as `!!js`, stays a YAML node. The file still loads, and
    the value fails validation only if it is used.
    """

    def construct_document(self, node: yaml.Node) -> Any:
        @cache
        def size(node: yaml.Node) -> int:
            if isinstance(node, yaml.MappingNode):
                _refuse_repeated_keys(node)
                return 1 + sum(size(key) + size(value) for key, value in node.value)
            if isinstance(node, yaml.SequenceNode):
                return 1 + sum(map(size, node.value))
            return 1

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
