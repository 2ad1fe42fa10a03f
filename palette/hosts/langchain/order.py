"""Finds middleware that is listed before ours, and so would not see the runtime's tools."""

import inspect
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware

_WRAPPING_HOOKS = ("wrap_model_call", "awrap_model_call", "wrap_tool_call", "awrap_tool_call")


def wrapping_before(ours: AgentMiddleware[Any, Any, Any]) -> list[str]:
    """Name the wrapping middleware ahead of `ours`, in a `create_agent` call that is under way.

    LangChain tells no middleware of the others, so this reads that call's argument from the stack.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not inspect.unwrap(create_agent).__code__:
        frame = frame.f_back
    listed = [*frame.f_locals["middleware"]] if frame else []
    place = next((at for at, each in enumerate(listed) if each is ours), 0)
    return [each.name for each in listed[:place] if _wraps(each)]


def _wraps(middleware: object) -> bool:
    kind = type(middleware)
    return any(
        getattr(kind, hook) is not getattr(AgentMiddleware, hook) for hook in _WRAPPING_HOOKS
    )
