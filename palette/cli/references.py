"""Loads `--tools module:attribute`, which names an object in the user's own program."""

import importlib
import inspect
import re
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from palette import Palette, ToolRuntime
from palette.manager import TOOL_SEARCH
from palette.reload.modules import import_root, run_file

_REFERENCE = re.compile(r"(.+):([^\W\d][\w.]*)").fullmatch


def is_reference(source: Path) -> bool:
    return bool(_REFERENCE(str(source))) and not source.exists()


def load_reference(source: Path) -> Any:
    """Return what `package.module:attribute` or `file.py:attribute` names. Raises ValueError."""
    module_name, _, attribute = str(source).rpartition(":")
    if module_name.endswith(".py"):
        # This file is an application, whose libraries may import its modules by name.
        sys.path.append(str(import_root(Path(module_name).absolute())))
        module = run_file(Path(module_name))
    else:
        module = _import(module_name)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise ValueError(f"{source}: {module_name} has no attribute {attribute!r}.") from None


def unload_own_palette(runtime: ToolRuntime) -> None:
    """Unload any palette that the user's program loaded, so that the command can load its own."""
    search = runtime.get(TOOL_SEARCH)
    if search and inspect.ismethod(search.handler) and isinstance(search.handler.__self__, Palette):
        search.handler.__self__.unload()


def server_name(server: Any) -> str:
    """Return an MCP server object's name, in a form that can be part of a tool's name."""
    return re.sub(r"[^A-Za-z0-9]+", "-", str(server.name)).strip("-").lower() or "server"


def _import(name: str) -> Any:
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))  # as `python -m` does
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise ValueError(f"Cannot import {name}: {type(error).__name__}: {error}") from error
