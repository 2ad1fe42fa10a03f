"""Runs a Python file, and collects its tools and its `palette_setup`."""

import ast
import inspect
import logging
import sys
import traceback
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from palette.files import reading
from palette.reload.attachments import Attachments
from palette.reload.hooks import SETUP, attached_hooks, plain_hooks, setup_functions
from palette.reload.neighbours import PREFIX, Neighbours
from palette.runtime import Tool

logger = logging.getLogger("palette")

_LEFT_OUT = (
    "%s: left out %s. Another framework's tool may have rules that would not be enforced here. "
    "Pass it to that framework's adapter, or remove its decorator."
)
_NOT_ATTACHED = (
    "%s: left out %s, which has the form of a guard or a wrapper, and is attached to nothing. "
    f"Attach it in {SETUP}(attach). If it is a tool, put Tool.from_function of it in the file."
)


class ToolsFile(NamedTuple):
    """What one run of a tools file has defined."""

    tools: list[Tool]
    setup: Callable[[Attachments], object] | None = None


def load_tools(path: str | PathLike[str]) -> list[Tool]:
    """Run a Python file, and return its tools.

    The tools are the file's public functions and its public `Tool` objects, alone or in lists. If
    the file has `__all__`, only those names count. Each call runs the file in a new module, so the
    tools from an earlier call keep their old globals. Another framework's tool is left out, with a
    warning that names it, and so is a guard or a wrapper.

    Raises:
        ValueError: The file cannot be read, or raises; the message gives the line. Or it has a
            `palette_setup`, without whose guards its tools must not run.
    """
    file = read_tools_file(Path(path))
    if file.setup:
        raise ValueError(f"{path}: only a Watcher can attach what its {SETUP} asks for. Use one.")
    return file.tools


def read_tools_file(path: Path) -> ToolsFile:
    """Run a Python file. Raises ValueError if it cannot be read, or raises."""
    module = run_file(path)
    with errors_of(path):
        tree = ast.parse(path.read_bytes())
        attached, hooks = attached_hooks(tree), plain_hooks(tree)
        no_tools = {SETUP, *attached, *hooks, *setup_functions(tree)}
        names = [name for name in _public_names(module) if name not in no_tools]
        tools = [*{id(tool): tool for tool in _tools_in(module, names)}.values()]
        loaded = {tool.name for tool in tools}
        if left_out := _left_out(module, tree, [name for name in names if name not in loaded]):
            logger.warning(_LEFT_OUT, path, ", ".join(left_out))
        for name in sorted(hooks.intersection(_public_names(module)) - attached - loaded):
            logger.warning(_NOT_ATTACHED, path, name)
        return ToolsFile(tools, _setup_of(module, tree))


def _setup_of(module: ModuleType, tree: ast.Module) -> Callable[[Attachments], object] | None:
    setup = vars(module).get(SETUP)
    if inspect.iscoroutinefunction(setup) or inspect.isgeneratorfunction(setup):
        raise TypeError(f"{SETUP} must be a plain function. Give each undo to attach.add.")
    # With a misspelt name, the file's tools would run without its guards.
    if not setup and (unused := sorted(name for name in setup_functions(tree) if name[0] != "_")):
        raise TypeError(
            f"Nothing calls {unused[0]}, so it attaches nothing. Name it {SETUP}, or, if another "
            "file calls it, begin its name with _. If it is a tool, annotate its parameter."
        )
    return setup


def run_file(path: Path) -> ModuleType:
    """Run a Python file in a new module. Raises ValueError as `load_tools` does."""
    with reading(path):
        source = path.read_bytes()
    module = _new_module(path.absolute())
    # Dataclasses, pydantic and pickle look for a class's module here.
    last_good, sys.modules[module.__name__] = sys.modules.get(module.__name__), module
    try:
        with errors_of(path):
            # Not `import`: its bytecode cache misses a second save within the same second.
            exec(compile(source, path.absolute(), "exec", dont_inherit=True), vars(module))
    except ValueError:
        sys.modules[module.__name__] = last_good or module
        raise
    return module


@contextmanager
def errors_of(path: Path) -> Iterator[None]:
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


def _public_names(module: ModuleType) -> list[str]:
    exported = vars(module).get("__all__")
    return [name for name in vars(module) if name[0] != "_"] if exported is None else [*exported]


def _tools_in(module: ModuleType, names: Collection[str]) -> Iterator[Tool]:
    exported = vars(module).get("__all__")
    for name in names:
        value = getattr(module, name)
        if callable(value) and not isinstance(value, type):
            is_defined_here = inspect.isroutine(value) and value.__module__ == module.__name__
            if is_defined_here or (exported and not _is_another_frameworks_tool(value)):
                yield Tool.from_function(value, name=name)
        else:
            items = value if isinstance(value, (list, tuple)) else [value]
            yield from (item for item in items if isinstance(item, Tool))


def _left_out(module: ModuleType, tree: ast.Module, not_loaded: Collection[str]) -> list[str]:
    """Return the names that look like tools but were not loaded."""
    functions = (ast.FunctionDef, ast.AsyncFunctionDef)
    defined = {node.name for node in tree.body if isinstance(node, functions)}
    values = {name: getattr(module, name) for name in not_loaded}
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
