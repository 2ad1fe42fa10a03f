"""Runs one handler: on the right thread or loop, and no longer than its deadline."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextvars import ContextVar
from typing import Any

from palette.runtime.call import Handler, ToolCall
from palette.runtime.handler_threads import run_on_thread
from palette.runtime.payloads import as_result, collected
from palette.runtime.result import ToolError, ToolResult
from palette.runtime.threads import CLEANUP_SECONDS, on_loop
from palette.runtime.tool import Tool

# The list is emptied when the handler returns, because a task that it started keeps this value.
_running: ContextVar[list[ToolCall]] = ContextVar("running_call")
_abandoned: set[asyncio.Task[ToolResult]] = set()


def current_call() -> ToolCall | None:
    return next(iter(_running.get(())), None)


async def run_handler(tool: Tool, call: ToolCall, handler: Handler | None) -> ToolResult:
    """Return the handler's result, or a `timeout`. What the handler raises is passed on."""
    deadline = None if tool.timeout is None else time.monotonic() + tool.timeout
    token = _running.set(running := [call])
    try:
        work = on_loop(tool.loop, lambda: _invoke(tool, call, handler or tool.handler, deadline))
        return await (work if tool.timeout is None else _within_deadline(tool, work))
    finally:
        running.clear()
        _running.reset(token)


async def _within_deadline(tool: Tool, work: Coroutine[Any, Any, ToolResult]) -> ToolResult:
    """Wait from outside the handler's task, as a handler may swallow its cancellation."""
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task], timeout=tool.timeout)
        if task.done():
            return task.result()
    finally:
        if task.cancel():
            _abandoned.add(task)  # the loop holds a task only weakly
            task.add_done_callback(_forget)
            await asyncio.wait([task], timeout=CLEANUP_SECONDS)
    text = f"Tool {tool.name!r} gave no result within {tool.timeout:g} s."
    return ToolResult.error("timeout", f"{text} It may still take effect.")


def _forget(task: asyncio.Task[ToolResult]) -> None:
    _abandoned.discard(task)
    if not task.cancelled():
        task.exception()  # or asyncio would report that nobody has read it


async def _invoke(
    tool: Tool, call: ToolCall, handler: Handler, deadline: float | None
) -> ToolResult:
    def start() -> ToolResult | Awaitable[Any]:
        outcome = handler(call)
        if isinstance(outcome, AsyncIterator):
            return collected(outcome)
        # Made here, on a sync handler's thread, because making it runs a generator to its end.
        return outcome if inspect.isawaitable(outcome) else as_result(outcome)

    try:
        if inspect.iscoroutinefunction(handler):
            started = start()
        else:
            started = await run_on_thread(start, tool, call, deadline)
        return started if isinstance(started, ToolResult) else as_result(await started)
    except SystemExit as error:  # a wrapped command-line parser must not end the host
        status = f" with {error.code}" if isinstance(error.code, int) else ""
        raise ToolError(f"it tried to exit{status}") from error
