"""The signals by which the runtime notifies plugins, built on blinker."""

import logging
from collections.abc import Callable, Generator, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar, cast

import blinker

from palette.runtime.threads import is_async

if TYPE_CHECKING:
    from palette.runtime.agents import Agent
    from palette.runtime.core import ToolRuntime

logger = logging.getLogger("palette")

Receiver = TypeVar("Receiver", bound=Callable[..., Any])
RequestParts = Callable[[], tuple[Sequence[Any], Sequence[Any] | None, Sequence[Any] | None]]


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
        """Call the receivers as `send` does, but log any exception and go on to the next one."""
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
        """Sent with `agent`. If a receiver raises, the agent is not created."""
        self.agent_disposed = Signal(lock)
        """Sent with `agent`, for descendants before their ancestors."""
        self.tools_changed = Signal(lock)
        """Sent with `added` and `removed`, names of global tools. A replaced tool is in both."""
        self.scope_changed = Signal(lock)
        """Sent at once if any scope changes, with `scope` and a `Tool` as `added` or `removed`."""
        self.tool_called = Signal(lock)
        """Sent with `call` and `result`, for refused and cancelled calls too."""
        self.approval_needed = Signal(lock)
        """Sent with `call` when a guard asks about it, which may be several times for one call."""
        self.request_built = Signal(lock)
        """Sent with `agent` and `parts`, a function that returns the tools, the system prompt and
        the messages of a request to the model. Each is a sequence, or None if it is unknown."""


def announce_request(runtime: "ToolRuntime", agent: "Agent", parts: RequestParts) -> None:
    runtime.signals.request_built.notify(runtime, agent=agent, parts=parts)
