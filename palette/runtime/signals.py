"""blinker signals made fit for plugins."""

import logging
from collections.abc import Callable, Generator, Hashable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import blinker

from palette.runtime.threads import is_async

logger = logging.getLogger("palette")

Receiver = TypeVar("Receiver", bound=Callable[..., Any])


class _OrderedSet(dict[Hashable, None]):
    def add(self, item: Hashable) -> None:
        self[item] = None

    def discard(self, item: Hashable) -> None:
        self.pop(item, None)


class Signal(blinker.Signal):
    """A blinker signal that is thread-safe, keeps connection order and holds receivers strongly."""

    set_class = cast("type[set[Any]]", _OrderedSet)

    def __init__(self, lock: AbstractContextManager[object]) -> None:
        super().__init__()
        self._lock = lock

    def connect(
        self, receiver: Receiver, sender: Any = blinker.ANY, weak: bool = False
    ) -> Receiver:
        if is_async(receiver):
            raise TypeError(
                f"{receiver!r} is async, but these signals are sent synchronously. "
                "Connect a plain function that starts a task."
            )
        with self._lock:
            return super().connect(receiver, sender, weak)

    def disconnect(self, receiver: Callable[..., Any], sender: Any = blinker.ANY) -> None:
        with self._lock:
            super().disconnect(receiver, sender)

    def receivers_for(self, sender: Any) -> Generator[Callable[..., Any], None, None]:
        with self._lock:
            receivers = list(super().receivers_for(sender))
        yield from receivers

    def notify(self, sender: object, **payload: object) -> None:
        """Like `send`, but a receiver that raises is logged and the others still run."""
        if not self.receivers or self.is_muted:
            return
        for receiver in self.receivers_for(sender):
            try:
                receiver(sender, **payload)
            except Exception:
                logger.exception("The signal receiver %r failed", receiver)


class RuntimeSignals:
    """The signals of one runtime, which is always the sender."""

    def __init__(self, lock: AbstractContextManager[object]) -> None:
        self.agent_created = Signal(lock)
        """With `agent`. A receiver that raises vetoes the agent."""
        self.agent_disposed = Signal(lock)
        """With `agent`; descendants come first."""
        self.tools_changed = Signal(lock)
        """With `added` and `removed`, names of global tools. A replaced tool is in both."""
        self.scope_changed = Signal(lock)
        """With `scope`, and one `Tool` as `added` or `removed`: at once, and for any scope."""
        self.tool_called = Signal(lock)
        """With `call` and `result`, for refused and cancelled calls too."""
