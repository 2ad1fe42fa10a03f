"""Tracks *helpers*, the user's modules that tools files import, so that they are reloaded too.

Python caches imported modules, so running a tools file again would still use the old helpers.
`Helpers` finds them by comparing `sys.modules` before and after a tools file runs. When a helper
changes, all helpers are removed from `sys.modules`, and the watcher runs every tools file again.
"""

import ast
import importlib
import re
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from palette.reload.modules import import_root
from palette.reload.neighbours import Neighbours, plain_name

_IMPORTS = re.compile(rb"^[ \t]*(?:from|import)[ \t].*", re.MULTILINE).findall
_NAMES = re.compile(rb"\w+").findall
_LIBRARIES = Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1]

_imported: dict[str, tuple[ModuleType, bytes | None]] = {}
"""The helpers of all watchers, including stopped ones, each with its source when imported."""
_importing = threading.RLock()


class Helpers:
    """The modules in or below the tools files' folders that a tools file imported first.

    A module that the host had already imported is not reloaded, because the host would keep using
    the old version anyway.
    """

    def __init__(self) -> None:
        self._tools_files: set[Path] = set()
        self._roots: set[Path] = set()
        self._files: dict[str, Path] = {}
        self._checked = set(sys.modules)

    def add_tools_file(self, file: Path) -> None:
        """Add a tools file, and adopt the helpers under its import root from earlier watchers.

        If any of those helpers has changed since its import, all of them will be imported again.
        """
        self._tools_files.add(file.resolve())
        root = import_root(file.resolve())
        if root in self._roots:
            return
        self._roots.add(root)
        with _importing:
            near = {
                name: (module, source)
                for name, (module, source) in _imported.items()
                if sys.modules.get(name) is module and _file_of(module).is_relative_to(root)
            }
            is_stale = any(contents(_file_of(module)) != source for module, source in near.values())
            for name, (module, _) in near.items():
                self._files[name] = _file_of(module)
                if is_stale:
                    _forget(name, module)

    @property
    def paths(self) -> list[Path]:
        return [*self._files.values()]

    @contextmanager
    def tracking(self) -> Iterator[None]:
        """Record the helpers that the `with` block imports, or fails to import."""
        with _importing:
            before = set(sys.modules)
            try:
                yield
            except ValueError as error:
                self._note_failure(error.__cause__)
                raise
            finally:
                for name in sys.modules.keys() - before:
                    self._note_module(name)

    def track_late_imports(self, sources: Iterable[bytes | None]) -> None:
        """Record helpers that were imported later, from inside a function.

        The host imports modules too, so a new module counts only if an import statement in
        `sources` names it.
        """
        new = sys.modules.copy().keys() - self._checked
        if new:
            self._checked |= new
            lines = [line for source in sources for line in _IMPORTS(source or b"")]
            named = {name.decode() for line in lines for name in _NAMES(line)}
            for name in new:
                if name.rpartition(".")[2] in named:
                    self._note_module(name)

    def unwatched(self, files: Iterable[Path]) -> dict[str, Path]:
        """Return the user's modules that these files import, but that are not reloaded."""
        watched, found = {*self._tools_files, *self._files.values()}, {}
        for file in files:
            neighbours = Neighbours.of(import_root(file.resolve()))
            for name in _imported_names(contents(file) or b""):
                module = sys.modules.get(neighbours.full_name(name))
                if module and getattr(module, "__file__", None):
                    found[name] = _file_of(module)
        return {name: p for name, p in found.items() if _is_users_code(p) and p not in watched}

    @contextmanager
    def reimporting(self) -> Iterator[None]:
        """Make imports in the block run the helpers again. If it raises, restore the old ones."""
        with _importing:
            old = {name: sys.modules[name] for name in self._files if name in sys.modules}
            for name, module in old.items():
                _forget(name, module)
            importlib.invalidate_caches()
            try:
                yield
            except BaseException:
                sys.modules.update(old)
                _imported.update({name: (module, None) for name, module in old.items()})
                raise

    def _note_module(self, name: str) -> None:
        module = sys.modules.get(name)
        if module and plain_name(name):  # a tools file's module has none
            self._note(name, getattr(module, "__file__", None))
            if name in self._files:
                with _importing:
                    _imported[name] = module, contents(self._files[name])

    def _note(self, name: str, file: str | Path | None) -> None:
        if not file:
            return
        path = Path(file).resolve()
        if _is_users_code(path) and any(map(path.is_relative_to, self._roots)):
            self._files[name] = path

    def _note_failure(self, error: BaseException | None) -> None:
        """Record the missing or broken helpers behind a failed import, so that a fix is noticed.

        They are not in `sys.modules`, so each is recorded under its path instead of a module name.
        """
        files: list[str | Path | None] = []
        if isinstance(error, ModuleNotFoundError) and error.name:
            files += [
                root / f"{plain_name(error.name).replace('.', '/')}.py" for root in self._roots
            ]
        if isinstance(error, SyntaxError):
            files.append(error.filename)
        traceback = error.__traceback__ if error else None
        while traceback:
            if traceback.tb_frame.f_code.co_name == "<module>":
                files.append(traceback.tb_frame.f_code.co_filename)
            traceback = traceback.tb_next
        for file in filter(None, files):
            if Path(file).resolve() not in self._tools_files:
                self._note(str(file), file)


def contents(path: Path) -> bytes | None:
    """Return a file's bytes, or None if it cannot be read."""
    try:
        return path.read_bytes()
    except OSError:
        return None


def _is_users_code(path: Path) -> bool:
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return path.suffix == ".py" and not (is_installed or any(map(path.is_relative_to, _LIBRARIES)))


def _imported_names(source: bytes) -> Iterator[str]:
    """Yield each name that an absolute import in the source may give to a module."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module
                yield from (f"{node.module}.{each.name}" for each in node.names)


def _file_of(module: ModuleType) -> Path:
    return Path(module.__file__ or "").resolve()


def _forget(name: str, module: ModuleType) -> None:
    """Remove a module from Python's caches, so that the next import runs its source again."""
    del sys.modules[name]
    package, _, attribute = name.rpartition(".")
    if getattr(sys.modules.get(package), attribute, None) is module:
        delattr(sys.modules[package], attribute)
    # The bytecode cache misses a second save within the same second.
    if module.__spec__ and module.__spec__.cached:
        with suppress(OSError):
            Path(module.__spec__.cached).unlink()
