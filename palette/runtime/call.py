"""`ToolCall`, and the types of the handlers, guards and wrappers that receive it."""

from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass, field
from secrets import token_hex
from typing import TYPE_CHECKING, Any, Protocol

from palette.runtime.approvals.pauses import Resumed
from palette.runtime.result import ToolResult

if TYPE_CHECKING:
    from palette.runtime.agents import Agent

OnProgress = Callable[[float, float | None, str | None], object]
"""Takes how much is done, the total, and a message."""


def new_call_id() -> str:
    return f"call_{token_hex(12)}"


@dataclass(frozen=True, slots=True, eq=False)
class ToolCall:
    """One call of a tool.

    Attributes:
        name: The tool's registered name, even if the model used a provider-safe name.
        arguments: A JSON object. Guards and handlers get it after validation.
        agent: The calling agent, or None for the host.
        parent: For a nested call, the call whose handler made it.
        id: The provider's id for the call, or a generated id.
        approved: Whether someone has approved this very call. It turns False if the guards then
            ask another question, or if the approval was used already.
        resumed: Set if the handler raised `Pause` in this call, and now has its answers.
        in_program: Whether a Code Mode program made this call.
    """

    name: str
    arguments: dict[str, Any]
    agent: "Agent | None"
    parent: "ToolCall | None"
    _on_progress: OnProgress | None = field(default=None, repr=False)
    _: KW_ONLY
    id: str = field(default_factory=new_call_id)
    approved: bool = False
    resumed: Resumed | None = field(default=None, repr=False)
    in_program: bool = False

    @property
    def context(self) -> Any:
        """The calling agent's context, such as its user or tenant. None for the host."""
        return self.agent.context if self.agent else None

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress to the caller's `on_progress` callback, if there is one."""
        if self._on_progress is not None:
            self._on_progress(done, total, message)


@dataclass(frozen=True, slots=True)
class Ask:
    """A guard's answer that a call needs approval. `reason` is shown to whoever decides."""

    reason: str


class Proceed(Protocol):
    """Runs the remaining wrappers, the checks and the handler.

    To change the arguments, pass a copy of the call.
    """

    def __call__(self, call: ToolCall = ..., /) -> Awaitable[ToolResult]: ...


Handler = Callable[[ToolCall], Any]
"""The `handler` of a `Tool`, sync or async."""
Guard = Callable[[ToolCall], str | Ask | Awaitable[str | Ask | None] | None]
"""What `ToolRuntime.guard` takes."""
Wrapper = Callable[[ToolCall, Proceed], Awaitable[ToolResult]]
"""What `ToolRuntime.around` takes."""
