"""`Handle`, which undoes the registration of a tool, restriction, hook or filter."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Self


class Handle:
    """Undoes one attachment, on `dispose()` or at the end of a `with` block."""

    __slots__ = ("_lock", "_undo")

    def __init__(self, undo: Callable[[], object], lock: AbstractContextManager[object]) -> None:
        self._undo: Callable[[], object] | None = undo
        self._lock = lock

    def dispose(self) -> None:
        """Undo the attachment. Later calls do nothing."""
        with self._lock:
            undo, self._undo = self._undo, None
            if undo is not None:
                undo()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.dispose()
