"""One call, as handlers and guards see it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from palette.runtime.agents import Agent

OnProgress = Callable[[float, float | None, str | None], object]


@dataclass(frozen=True, slots=True, eq=False)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    agent: "Agent | None"
    parent: "ToolCall | None"
    """The call whose handler made this one."""
    _on_progress: OnProgress | None = field(default=None, repr=False)

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Tell the caller how far the work is, if it asked."""
        if self._on_progress is not None:
            self._on_progress(done, total, message)


Guard = Callable[[ToolCall], str | Awaitable[str | None] | None]
