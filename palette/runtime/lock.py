"""The runtime's lock, which sends `tools_changed` when a batch of changes ends.

Changes made under the lock are announced just before the outermost `with` block releases it.
Receivers therefore see a whole batch at once, and run before any other thread sees the changes.
"""

import threading
from collections.abc import Callable
from typing import Any


class RuntimeLock:
    """A re-entrant lock whose outermost release first calls `announce` until `pending` is empty."""

    __slots__ = ("_announce", "_depth", "_lock", "_owner", "_pending")

    def __init__(self, pending: dict[str, Any], announce: Callable[[], None]) -> None:
        self._lock = threading.RLock()
        self._depth = 0
        self._owner = 0
        self._pending = pending
        self._announce = announce

    @property
    def held_here(self) -> bool:
        """Whether the current thread holds the lock."""
        return self._depth > 0 and self._owner == threading.get_ident()

    def __enter__(self) -> None:
        self._lock.acquire()
        self._owner = threading.get_ident()
        self._depth += 1

    def __exit__(self, *exc_info: object) -> None:
        try:
            while self._pending and self._depth == 1:  # a receiver may make further changes
                self._announce()
        finally:
            self._depth -= 1
            self._lock.release()
