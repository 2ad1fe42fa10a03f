"""Finds where `PaletteMiddleware` stands among the middleware of an agent."""

import inspect
from itertools import takewhile
from typing import Any, NamedTuple

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware

_TOOL_HOOKS = ("wrap_tool_call", "awrap_tool_call")
_WRAPPING_HOOKS = ("wrap_model_call", "awrap_model_call", *_TOOL_HOOKS)
_CREATE_AGENT = inspect.unwrap(create_agent).__code__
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


if "middleware" not in _CREATE_AGENT.co_varnames:
    raise ImportError("This release of langchain has changed create_agent. Upgrade tool-palette.")


class Position(NamedTuple):
    """What the other middleware of one agent means for ours.

    Attributes:
        in_the_way: The names of the middleware ahead of ours whose rules could miss a tool.
        has_company: Whether other middleware may look at the tools, and so needs the hidden ones.
        withholds_tools: Whether the graph does not get the framework tools, because earlier
            middleware would count them against the context window. Each step then adds them.
        routes_calls_alone: Whether no other middleware could run a tool that the graph lacks.
    """

    in_the_way: tuple[str, ...] = ()
    has_company: bool = True
    withholds_tools: bool = False
    routes_calls_alone: bool = False


def position_of(ours: object) -> Position:
    """Return the position of a middleware in the running `create_agent` call."""
    listed = _listed_middleware()
    if not any(each is ours for each in listed):
        return Position()
    before = [*takewhile(lambda each: each is not ours, listed)]
    others = [each for each in listed if each is not ours]
    in_the_way = tuple(
        each.name
        for each in before
        if _overrides(each, _WRAPPING_HOOKS) and type(each).__module__ not in _HARMLESS
    )
    is_counted = any(type(each).__module__ == _COUNTS_TOOLS for each in before)
    return Position(
        in_the_way,
        has_company=bool(others),
        withholds_tools=is_counted and not in_the_way,
        routes_calls_alone=not any(_overrides(each, _TOOL_HOOKS) for each in others),
    )


def _listed_middleware() -> list[Any]:
    """LangChain does not tell a middleware about the others, so read them from the call stack."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not _CREATE_AGENT:
        frame = frame.f_back
    return [*frame.f_locals["middleware"]] if frame else []


def _overrides(middleware: object, hooks: tuple[str, ...]) -> bool:
    kind = type(middleware)
    return any(getattr(kind, hook) is not getattr(AgentMiddleware, hook) for hook in hooks)
