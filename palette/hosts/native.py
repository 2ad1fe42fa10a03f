"""Runs a framework tool as a handler of the runtime, and hands its outcome back unchanged."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from pydantic import Field

from palette import ToolCall, ToolResult
from palette.hosts.history import decoded
from palette.hosts.values import json_view, with_changes
from palette.runtime import Handler

RunFrameworkTool = Callable[[Any], Awaitable[Any]]


class Native(NamedTuple):
    """A framework tool's return value. Hand `value` back to the framework unchanged."""

    value: Any


class _NativeResult(ToolResult):
    """A framework tool's outcome, as wrappers see it. A wrapper's edit yields a plain result."""

    outcome: Any = Field(exclude=True, repr=False)
    """A `Native`, or the exception that the tool raised."""


def as_handler(
    run_tool: RunFrameworkTool, value_of: Callable[[Any], Any], arguments: Any, unchanged: Any
) -> Handler:
    """Return a handler that hands the call back to the framework.

    Args:
        run_tool: Runs the tool with the arguments that it is given.
        value_of: As in `Run.call`.
        arguments: The arguments, in the form that the framework has them.
        unchanged: The handler's arguments if no wrapper has changed them.
    """

    async def handler(call: ToolCall) -> ToolResult:
        is_changed = call.arguments != unchanged
        given = with_changes(decoded(arguments), call.arguments) if is_changed else arguments
        try:
            native = await run_tool(given)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            # The tool raised it itself, and the framework has its own rule for that.
            text = f"Tool {call.name!r} was cancelled."
            return _NativeResult(error_code="failed", text=text, outcome=error)
        except Exception as error:
            text = f"Tool {call.name!r} failed: {type(error).__name__}"
            return _NativeResult(error_code="failed", text=text, exception=error, outcome=error)
        return _NativeResult(**dict(as_result(value_of(native))), outcome=Native(native))

    return handler


def outcome_of(result: ToolResult) -> ToolResult | Native:
    """Return or raise what a framework tool did, unless a wrapper has replaced its result."""
    if not isinstance(result, _NativeResult):
        return result
    if isinstance(result.outcome, Native):
        return result.outcome
    raise result.outcome


def as_result(value: Any) -> ToolResult:
    """Return what wrappers and receivers see of a framework's result. This must never fail."""
    if isinstance(value, ToolResult):
        return value
    try:
        return ToolResult(value=json_view(value))
    except (ValueError, RecursionError):
        return ToolResult(text=str(value))
