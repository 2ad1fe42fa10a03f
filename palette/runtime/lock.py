"""The runtime's lock, whose release announces what has changed."""

import threading
from collections.abc import Callable
from typing import Any


class RuntimeLock:
    """A re-entrant lock whose last release first calls `announce` until nothing is `pending`."""

    __slots__ = ("_announce", "_depth", "_lock", "_owner", "_pending", "_releases")

    def __init__(self, pending: dict[str, Any], announce: Callable[[], None]) -> None:
        self._lock = threading.RLock()
        self._depth = 0
        self._owner = 0
        self._releases = 0
        self._pending = pending
        self._announce = announce

    @property
    def held_here(self) -> bool:
        return self._depth > 0 and self._owner == threading.get_ident()

    def mark(self) -> int:
        """Return a token for this turn with the lock."""
        return self._releases

    def is_next_turn_after(self, mark: int) -> bool:
        """Tell whether nobody has had the lock between the marked turn and this one."""
        return self._releases == mark + 1

    def __enter__(self) -> None:
        self._lock.acquire()
        self._owner = threading.get_ident()
        self._depth += 1

    def __exit__(self, *exc_info: object) -> None:
        try:
            while self._pending and self._depth == 1:
                self._announce()
        finally:
            self._depth -= 1
            self._releases += 1
            self._lock.release()
