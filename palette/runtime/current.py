"""Which agent is at work in this task or thread, so that a sub-agent finds its parent."""

from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

from palette.runtime.call import ToolCall
from palette.runtime.handlers import current_call

if TYPE_CHECKING:
    from palette.runtime.agents import Agent

_entered: ContextVar[tuple["Agent", ToolCall | None] | None] = ContextVar("agent", default=None)
"""The agent that the host has made current, and the call whose handler was running then."""


class AsCurrent:
    """Makes an agent current. As a generator, it would run again wherever it is collected."""

    def __init__(self, agent: "Agent") -> None:
        self._agent = agent

    def __enter__(self) -> "Agent":
        self._token = _entered.set((self._agent, current_call()))
        return self._agent

    def __exit__(self, *exc_info: object) -> None:
        with suppress(ValueError):  # it is left in another context, which must stay as it is
            _entered.reset(self._token)


def current_agent() -> "Agent | None":
    """Return the innermost of the agent that was made current and that of the running call."""
    entered, call = _entered.get(), current_call()
    if entered and (call is None or call is entered[1]):
        return entered[0]
    return call.agent if call else None
