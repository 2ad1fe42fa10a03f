"""What a watched module attaches to its host, and how that is undone at the next reload."""

import logging
from collections.abc import Callable, Iterable

from palette.runtime import Agent, Guard, Handle, ToolRuntime, Wrapper

logger = logging.getLogger("palette")


class Attachments:
    """The argument of a watched module's `palette_setup`. It is undone when that module goes.

    Attributes:
        runtime: The runtime.
        scope: The watcher's scope, or None.
    """

    def __init__(self, runtime: ToolRuntime, scope: Agent | None) -> None:
        self.runtime, self.scope = runtime, scope
        self._handles: list[Handle] = []
        self._cleanups: list[Callable[[], object]] = []

    def guard(self, fn: Guard) -> None:
        """Add a guard, for the agents in the watcher's scope."""
        self.add(self.runtime.guard(fn, self.scope))

    def around(self, fn: Wrapper) -> None:
        """Add a wrapper, for the agents in the watcher's scope."""
        self.add(self.runtime.around(fn, self.scope))

    def add(self, undo: Handle | Callable[[], object]) -> None:
        """Add anything else that has an undo.

        Args:
            undo: A handle, which is disposed in the same batch as the reload. Or a function, which
                is called after that batch, and so may wait for a thread.
        """
        if isinstance(undo, Handle):
            self._handles.append(undo)
        elif callable(undo):
            self._cleanups.append(undo)
        else:
            raise TypeError(f"Expected a handle or a function that undoes something, not {undo!r}.")


def detach(attachments: Attachments) -> list[Callable[[], object]]:
    """Dispose the handles, and return the functions to call once the lock is released."""
    call_all([each.dispose for each in attachments._handles[::-1]])  # noqa: SLF001
    return attachments._cleanups[::-1]  # noqa: SLF001


def call_all(undos: Iterable[Callable[[], object]]) -> None:
    for undo in undos:
        try:
            undo()
        except Exception:
            logger.exception("A watched module's undo failed: %r", undo)
