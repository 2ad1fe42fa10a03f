"""The user's own modules that tools files import, so that a change to one is seen too."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from palette.reload.modules import import_root


class Helpers:
    """Modules beside or below a tools file that it was the first to import.

    One that the host had imported is left alone, as the host would keep the old one anyway.
    """

    def __init__(self) -> None:
        self._files: dict[str, Path] = {}

    @property
    def paths(self) -> list[Path]:
        return [*self._files.values()]

    @contextmanager
    def tracking(self, tools_file: Path) -> Iterator[None]:
        """Notes the helpers that are imported within the block."""
        before, root = set(sys.modules), import_root(tools_file)
        try:
            yield
        finally:
            for name in sys.modules.keys() - before:
                spec = getattr(sys.modules.get(name), "__spec__", None)
                if spec and spec.origin and spec.origin.endswith(".py"):
                    # By its name, which leaves out a virtual environment below the root.
                    stem = root.joinpath(*name.split("."))
                    if Path(spec.origin) in (stem.with_suffix(".py"), stem / "__init__.py"):
                        self._files[name] = Path(spec.origin)

    @contextmanager
    def reimporting(self) -> Iterator[None]:
        """Imports within the block run the helpers afresh. If it raises, the old ones return."""
        old = {name: sys.modules[name] for name in self._files if name in sys.modules}
        for name, module in old.items():
            _forget(name, module)
        importlib.invalidate_caches()
        try:
            yield
        except BaseException:
            sys.modules.update(old)
            raise


def _forget(name: str, module: ModuleType) -> None:
    del sys.modules[name]
    package, _, attribute = name.rpartition(".")
    if getattr(sys.modules.get(package), attribute, None) is module:
        delattr(sys.modules[package], attribute)
    # The bytecode cache misses a second save within the same second.
    if module.__spec__ and module.__spec__.cached:
        with suppress(OSError):
            Path(module.__spec__.cached).unlink()
