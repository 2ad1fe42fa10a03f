"""What a watched module attaches to its host, and how that is undone at the next reload."""

import logging
from collections.abc import Callable, Iterable

from palette.runtime import (
    Agent,
    Guard,
    Handle,
    Proceed,
    ToolCall,
    ToolResult,
    ToolRuntime,
    Wrapper,
)

logger = logging.getLogger("palette")


class _Place:
    """A place among the runtime's wrappers, which passes to the module's next version."""

    def __init__(self, wrapper: Wrapper, runtime: ToolRuntime, scope: Agent | None) -> None:
        self.wrapper = wrapper
        self.handle = runtime.around(self._run, scope)

    async def _run(self, call: ToolCall, proceed: Proceed) -> ToolResult:
        return await self.wrapper(call, proceed)


class Attachments:
    """The argument of a watched module's `palette_setup`. It is undone when that module goes.

    Attributes:
        runtime: The runtime.
        scope: The watcher's scope, or None.
    """

    def __init__(self, runtime: ToolRuntime, scope: Agent | None) -> None:
        self.runtime, self.scope = runtime, scope
        self._handles: list[Handle] = []
        self._wrappers: list[Wrapper] = []
        self._places: list[_Place] = []
        self._cleanups: list[Callable[[], object]] = []

    def guard(self, fn: Guard) -> None:
        """Add a guard, for the agents in the watcher's scope."""
        self.add(self.runtime.guard(fn, self.scope))

    def around(self, fn: Wrapper) -> None:
        """Add a wrapper, for the agents in the watcher's scope. A reload keeps it in its place."""
        self._wrappers.append(fn)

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


def put_in_place(new: Attachments, old: Attachments | None) -> None:
    """Attach a module's wrappers. Their order among all wrappers must not change with a save."""
    for wrapper in new._wrappers:
        place = (
            old._places.pop(0) if old and old._places else _Place(wrapper, new.runtime, new.scope)
        )
        place.wrapper = wrapper
        new._places.append(place)


def detach(attachments: Attachments) -> list[Callable[[], object]]:
    """Dispose the handles, and return the functions to call once the lock is released."""
    handles = [*attachments._handles, *(place.handle for place in attachments._places)]
    call_all([each.dispose for each in reversed(handles)])
    return attachments._cleanups[::-1]


def call_all(undos: Iterable[Callable[[], object]]) -> None:
    for undo in undos:
        try:
            undo()
        except Exception:
            logger.exception("A watched module's undo failed: %r", undo)
