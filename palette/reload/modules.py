"""Runs a Python file and collects its tools."""

import ast
import inspect
import logging
import sys
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from types import ModuleType

from palette.files import reading
from palette.reload.neighbours import PREFIX, Neighbours
from palette.runtime import Tool

logger = logging.getLogger("palette")

_LEFT_OUT = (
    "%s: left out %s. Another framework's tool may have rules that would not be enforced here. "
    "Pass it to that framework's adapter, or remove its decorator."
)


def load_tools(path: str | PathLike[str]) -> list[Tool]:
    """Run a Python file, and return its tools.

    The tools are the file's public functions and its public `Tool` objects, alone or in lists. If
    the file has `__all__`, only those names count. Each call runs the file in a new module, so the
    tools from an earlier call keep their old globals. Another framework's tool is left out, with a
    warning that names it.

    Raises:
        ValueError: The file cannot be read, or raises. The message gives the line.
    """
    path = Path(path)
    module = run_file(path)
    with _errors_of(path):
        tools = [*{id(tool): tool for tool in _tools_in(module)}.values()]
        left_out = _left_out(module, path.read_bytes(), {tool.name for tool in tools})
        if left_out:
            logger.warning(_LEFT_OUT, path, ", ".join(left_out))
    return tools


def run_file(path: Path) -> ModuleType:
    """Run a Python file in a new module. Raises ValueError as `load_tools` does."""
    with reading(path):
        source = path.read_bytes()
    module = _new_module(path.absolute())
    # Dataclasses, pydantic and pickle look for a class's module here.
    last_good, sys.modules[module.__name__] = sys.modules.get(module.__name__), module
    try:
        with _errors_of(path):
            # Not `import`: its bytecode cache misses a second save within the same second.
            exec(compile(source, path.absolute(), "exec", dont_inherit=True), vars(module))
    except ValueError:
        sys.modules[module.__name__] = last_good or module
        raise
    return module


@contextmanager
def _errors_of(path: Path) -> Iterator[None]:
    """Turn what the user's code raises into a ValueError with the file and the line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(path.absolute())]
        raise ValueError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error


def files_in(folder: Path) -> list[Path]:
    """Return a folder's tools files, skipping private (`_`) and editors' temporary (`.`) files."""
    return sorted(file for file in folder.glob("*.py") if file.name[0] not in "_.")


def subfolders_with_modules(folder: Path) -> list[Path]:
    subfolders = [each for each in folder.glob("*") if each.name[0] not in "_."]
    return [each for each in subfolders if files_in(each)]


def import_root(path: Path) -> Path:
    """Return the folder above the file's outermost package, or its own folder if it has none."""
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    return root


def _new_module(path: Path) -> ModuleType:
    module = ModuleType(f"{PREFIX}{zlib.crc32(bytes(path)):x}_{path.stem}")
    root = import_root(path)
    module.__file__ = str(path)
    neighbours = Neighbours.of(root.resolve())
    module.__package__ = neighbours.full_name(".".join(path.parent.relative_to(root).parts))
    vars(module)["__builtins__"] = neighbours.builtins
    return module


def _tools_in(module: ModuleType) -> Iterator[Tool]:
    exported = vars(module).get("__all__")
    public = [name for name in vars(module) if not name.startswith("_")]
    for name in public if exported is None else exported:
        value = getattr(module, name)
        if callable(value) and not isinstance(value, type):
            is_defined_here = inspect.isroutine(value) and value.__module__ == module.__name__
            if is_defined_here or (exported and not _is_another_frameworks_tool(value)):
                yield Tool.from_function(value, name=name)
        else:
            items = value if isinstance(value, (list, tuple)) else [value]
            yield from (item for item in items if isinstance(item, Tool))


def _left_out(module: ModuleType, source: bytes, loaded: set[str]) -> list[str]:
    """Return the public names that look like tools but were not loaded."""
    functions = (ast.FunctionDef, ast.AsyncFunctionDef)
    defined = {node.name for node in ast.parse(source).body if isinstance(node, functions)}
    public = vars(module).get("__all__") or [name for name in vars(module) if name[0] != "_"]
    values = {name: getattr(module, name) for name in public if name not in loaded}
    return [
        name
        for name, value in values.items()
        if not isinstance(value, Tool) and (name in defined or _is_another_frameworks_tool(value))
    ]


def _is_another_frameworks_tool(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_is_another_frameworks_tool, value))
    kinds = type(value).__mro__
    return not isinstance(value, Tool) and any(kind.__name__.endswith("Tool") for kind in kinds)
