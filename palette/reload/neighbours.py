"""Lets a tools file import the modules beside it, whatever another folder calls its own.

`sys.path` and `sys.modules` are shared by the whole process, so through them the first tenant's
`_account` would be every tenant's. Instead, each folder becomes a package with a name of its own,
and the `import` statements of its files look there.
"""

import builtins
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

PREFIX = "_palette_"
"""The start of the name of each folder's package, and of each module that runs a tools file."""


class Neighbours:
    """The modules in one import root. It is also the finder that imports them."""

    def __init__(self, root: Path) -> None:
        self._root, self._package = root, f"{PREFIX}{zlib.crc32(bytes(root)):x}"
        self.builtins = vars(builtins) | {"__import__": self._import}
        """For the globals of each of the root's files."""

    @staticmethod
    def of(root: Path) -> "Neighbours":
        for finder in sys.meta_path:
            if isinstance(finder, Neighbours) and finder._root == root:  # noqa: SLF001
                return finder
        sys.meta_path.insert(0, neighbours := Neighbours(root))
        return neighbours

    def full_name(self, name: str) -> str:
        """Return the name under which the root's files get a module."""
        return f"{self._package}.{name}" if name and self._is_own(name.partition(".")[0]) else name

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == self._package:
            package = ModuleSpec(name, None, is_package=True)
            package.submodule_search_locations = [str(self._root)]
            return package
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{self._package}.") else None
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin, self.builtins)
        return spec

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Any = (),
        level: int = 0,
    ) -> ModuleType:
        full_name = name if level else self.full_name(name)
        module = builtins.__import__(full_name, globals, locals, fromlist, level)
        if fromlist or full_name == name:
            return module
        return sys.modules[f"{self._package}.{name.partition('.')[0]}"]  # `import a.b` binds `a`

    def _is_own(self, name: str) -> bool:
        """False if the module is a library, or if the host imports the very same file."""
        if name in sys.stdlib_module_names:
            return False
        if not (own := PathFinder.find_spec(name, [str(self._root)])):
            return False
        shared = None
        with suppress(ValueError):  # a module that was made by hand has no spec
            shared = find_spec(name)
        if shared is None:
            return True
        places = _places(shared)
        is_library = any({"site-packages", "dist-packages"} & {*place.parts} for place in places)
        # As on `sys.path`, a plain folder yields to a real module of its name.
        yields = own.origin is None and shared.origin is not None
        return not (is_library or yields or places & _places(own))


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, builtins: dict[str, Any]) -> None:
        super().__init__(name, path)
        self._builtins = builtins

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)


def plain_name(name: str) -> str:
    """Return a module's name without its folder's package."""
    return name.partition(".")[2] if name.startswith(PREFIX) else name


def _places(spec: ModuleSpec) -> set[Path]:
    places = spec.submodule_search_locations or filter(None, [spec.origin])
    return {Path(each).resolve() for each in places}
