"""Runs a Python file and collects its tools."""

import inspect
import sys
import traceback
import zlib
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from types import ModuleType

from palette.files import reading
from palette.runtime import Tool


def load_tools(path: str | PathLike[str]) -> list[Tool]:
    """Run a Python file, and return its tools.

    They are its public functions, and its public `Tool`s, alone or in lists. `__all__`, if present,
    says which names count. Each call runs the file in a new module, so the tools of an earlier call
    keep their old globals.

    Raises:
        ValueError: The file cannot be read, or raises. The message gives the line.
    """
    path = Path(path)
    with reading(path):
        source = path.read_bytes()
    module = _new_module(path.absolute())
    try:
        # Not `import`: its bytecode cache misses a second save within the same second.
        exec(compile(source, path.absolute(), "exec", dont_inherit=True), vars(module))
        return [*{id(tool): tool for tool in _tools_in(module)}.values()]
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == module.__file__]
        raise ValueError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error


def import_root(path: Path) -> Path:
    """The folder that holds a file, or else its outermost package."""
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    return root


def _new_module(path: Path) -> ModuleType:
    module = ModuleType(f"_palette_{zlib.crc32(bytes(path)):x}_{path.stem}")
    root = import_root(path)
    module.__file__ = str(path)
    module.__package__ = ".".join(path.parent.relative_to(root).parts)
    if str(root) not in sys.path:
        sys.path.append(str(root))  # so that it can import its neighbours
    sys.modules[module.__name__] = module  # dataclasses and pydantic look for it here
    return module


def _tools_in(module: ModuleType) -> Iterator[Tool]:
    exported = vars(module).get("__all__")
    public = [name for name in vars(module) if not name.startswith("_")]
    for name in public if exported is None else exported:
        value = getattr(module, name)
        if callable(value) and not isinstance(value, type):
            is_own = inspect.isroutine(value) and value.__module__ == module.__name__
            if exported or is_own:
                yield Tool.from_function(value, name=name)
        else:
            items = value if isinstance(value, (list, tuple)) else [value]
            yield from (item for item in items if isinstance(item, Tool))
