"""Finds middleware that precedes `PaletteMiddleware`, and so cannot see the runtime tools."""

import inspect
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware

_WRAPPING_HOOKS = ("wrap_model_call", "awrap_model_call", "wrap_tool_call", "awrap_tool_call")


def listed_middleware() -> list[Any]:
    """Return the middleware of the running `create_agent` call, or nothing outside such a call.

    LangChain does not tell a middleware about the others, so this reads that call's argument from
    the stack.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not inspect.unwrap(create_agent).__code__:
        frame = frame.f_back
    return [*frame.f_locals["middleware"]] if frame else []


def wrapping_before(middleware: object, listed: list[Any]) -> list[str]:
    """Return the names of the wrapping middleware that is listed ahead of `middleware`."""
    position = next((at for at, each in enumerate(listed) if each is middleware), 0)
    return [each.name for each in listed[:position] if _wraps(each)]


def _wraps(middleware: object) -> bool:
    kind = type(middleware)
    return any(
        getattr(kind, hook) is not getattr(AgentMiddleware, hook) for hook in _WRAPPING_HOOKS
    )
