"""Finds middleware that precedes `PaletteMiddleware`, and whose rules would miss runtime tools."""

import inspect
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware

_WRAPPING_HOOKS = ("wrap_model_call", "awrap_model_call", "wrap_tool_call", "awrap_tool_call")
_COUNTS_TOOLS = "deepagents.middleware.summarization"
_HARMLESS = {
    "langchain_anthropic.middleware.prompt_caching",
    *(f"langchain.agents.middleware.{name}" for name in ("context_editing", "todo")),
    *(f"langchain.agents.middleware.model_{name}" for name in ("fallback", "retry")),
    *(f"langchain.agents.middleware.tool_{name}" for name in ("error", "retry")),
    *(f"deepagents.middleware.{name}" for name in ("filesystem", "memory", "summarization")),
    *(f"deepagents.middleware.{name}" for name in ("subagents", "async_subagents")),
    "deepagents.middleware._parent_notifier",
}
"""The modules whose middleware filters only its own tools, and judges a call only by its name and
arguments. A user's subclass is in another module, so it does not count as harmless."""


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
    """Return the names of the middleware ahead of `middleware` whose rules could miss a tool."""
    return [
        each.name
        for each in _before(middleware, listed)
        if _wraps(each) and type(each).__module__ not in _HARMLESS
    ]


def would_count_hidden_tools(middleware: object, listed: list[Any]) -> bool:
    """Tell whether earlier middleware counts the request's tools against the context window."""
    return any(type(each).__module__ == _COUNTS_TOOLS for each in _before(middleware, listed))


def _before(middleware: object, listed: list[Any]) -> list[Any]:
    return listed[: next((at for at, each in enumerate(listed) if each is middleware), 0)]


def _wraps(middleware: object) -> bool:
    kind = type(middleware)
    return any(
        getattr(kind, hook) is not getattr(AgentMiddleware, hook) for hook in _WRAPPING_HOOKS
    )
