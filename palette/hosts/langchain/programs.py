"""Sends a program's call through the graph's tool node, and so through all its middleware."""

import asyncio
from typing import Any

from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    PIIMiddleware,
    TodoListMiddleware,
    ToolCallLimitMiddleware,
    ToolCallRequest,
)

from palette.runtime import ToolCall, ToolResult

_NO_RULES_FOR_CALLS = (ModelCallLimitMiddleware, PIIMiddleware, TodoListMiddleware)


async def dispatch(request: ToolCallRequest, call: ToolCall, is_async: bool) -> Any:
    """Run a program's `call`, given the `request` that started the program.

    An `after_model` hook cannot be run for it, so the call is refused if one might judge it.
    """
    config = request.runtime.config
    try:
        # No public name leads from a tool's run to its graph.
        nodes = config["configurable"]["__pregel_call"].keywords["schedule_task"].__self__.nodes
        hooks = [node.bound for name, node in nodes.items() if name.endswith(".after_model")]
        middleware = [(hook.func or hook.afunc).__self__ for hook in hooks]
        tool_node = nodes["tools"].bound
    except (AttributeError, KeyError):
        return _refusal(call, "this version of LangGraph hides its middleware")
    if judge := next((each for each in middleware if _may_judge(each, call.name)), None):
        return _refusal(call, f"{judge.name} judges only calls that the model makes itself")
    calls = [{"type": "tool_call", "name": call.name, "args": call.arguments, "id": call.id}]
    if is_async:
        output = await tool_node.ainvoke(calls, config)
    else:
        output = await asyncio.to_thread(tool_node.invoke, calls, config)
    return output["messages"][0] if isinstance(output, dict) else None  # a Command is dropped


def _may_judge(middleware: object, name: str) -> bool:
    if type(middleware) is HumanInTheLoopMiddleware:
        return name in middleware.interrupt_on and middleware.interrupt_mode != "per_call"
    if type(middleware) is ToolCallLimitMiddleware:
        return middleware.tool_name in (None, name)
    return type(middleware) not in _NO_RULES_FOR_CALLS


def _refusal(call: ToolCall, why: str) -> ToolResult:
    text = f"A program cannot call {call.name!r}, as {why}. Call the tool directly."
    return ToolResult.error("denied", text)
