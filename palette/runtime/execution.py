"""The stages of a call that run other people's code: guards, then the handler."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Iterable
from contextvars import ContextVar
from typing import Any

from pydantic import ValidationError

from palette.runtime.call import Guard, ToolCall
from palette.runtime.result import ImageContent, TextContent, ToolResult
from palette.runtime.threads import in_thread, on_loop
from palette.runtime.tool import Tool

logger = logging.getLogger("palette")

current_call: ContextVar[ToolCall | None] = ContextVar("current_call", default=None)


async def ask_guards(guards: Iterable[Guard], call: ToolCall) -> ToolResult | None:
    """The first denial, or None if every guard lets the call through."""
    for guard in guards:
        try:
            answer = guard(call)
            reason = await answer if inspect.isawaitable(answer) else answer
        except (Exception, SystemExit) as error:
            logger.exception("The guard %r failed", guard)
            reason = f"a guard failed with {_summary(error)}"
        if isinstance(reason, bool):
            reason = f"a guard returned {reason}, but must return a reason, or None to allow"
        if reason is not None:
            return ToolResult.error("denied", f"The call to {call.name!r} was denied: {reason}")
    return None


async def run_handler(tool: Tool, call: ToolCall) -> ToolResult:
    deadline = asyncio.timeout(tool.timeout)
    token = current_call.set(call)
    try:
        async with deadline:
            return await on_loop(tool.loop, lambda: _invoke(tool, call))
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        return ToolResult.error("failed", f"Tool {tool.name!r} failed: its own work was cancelled.")
    except Exception as error:
        if deadline.expired():
            text = f"Tool {tool.name!r} gave no result within {tool.timeout:g} s."
            return ToolResult.error("timeout", f"{text} It may still take effect.")
        logger.debug("Tool %r failed", tool.name, exc_info=True)
        return ToolResult.error("failed", f"Tool {tool.name!r} failed: {_summary(error)}")
    finally:
        current_call.reset(token)


async def _invoke(tool: Tool, call: ToolCall) -> ToolResult:
    def start() -> ToolResult | Awaitable[Any]:
        outcome = tool.handler(call)
        # Made here, on a sync handler's thread, because making it runs a generator to its end.
        return outcome if inspect.isawaitable(outcome) else _as_result(outcome)

    try:
        is_async = inspect.iscoroutinefunction(tool.handler)
        started = start() if is_async else await asyncio.wrap_future(in_thread(start))
        return started if isinstance(started, ToolResult) else _as_result(await started)
    except SystemExit as error:  # a wrapped command-line parser must not end the host
        raise RuntimeError(f"it tried to exit with {error.code!r}") from error


def _as_result(outcome: Any) -> ToolResult:
    if isinstance(outcome, ToolResult):
        return outcome
    if isinstance(outcome, (TextContent, ImageContent)):
        return ToolResult(content=(outcome,))
    try:
        return ToolResult(value=outcome)
    except ValidationError as error:
        raise ValueError(f"its result is not JSON: {error.errors()[0]['msg']}") from error


def _summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
