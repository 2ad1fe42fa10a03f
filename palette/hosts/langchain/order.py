"""Finds middleware that precedes `PaletteMiddleware`, and so cannot see the runtime tools."""

import inspect
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware

_WRAPPING_HOOKS = ("wrap_model_call", "awrap_model_call", "wrap_tool_call", "awrap_tool_call")


def wrapping_before(middleware: AgentMiddleware[Any, Any, Any]) -> list[str]:
    """Return the names of the wrapping middleware ahead of `middleware` in `create_agent`'s list.

    LangChain does not tell a middleware about the others, so this reads the argument of the running
    `create_agent` call from the stack.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not inspect.unwrap(create_agent).__code__:
        frame = frame.f_back
    listed = [*frame.f_locals["middleware"]] if frame else []
    position = next((at for at, each in enumerate(listed) if each is middleware), 0)
    return [each.name for each in listed[:position] if _wraps(each)]


def _wraps(middleware: object) -> bool:
    kind = type(middleware)
    return any(
        getattr(kind, hook) is not getattr(AgentMiddleware, hook) for hook in _WRAPPING_HOOKS
    )
