"""Runs one handler on the right thread or event loop, and enforces the tool's timeout.

An async handler runs on `Tool.loop`, or else on the caller's loop. A sync handler gets a thread.
On timeout the handler is cancelled, and abandoned if it does not stop promptly.
"""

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

# The running call, in a list that is emptied when the handler returns. A task that the handler
# started inherits this value, and must not see the call as still running.
_running: ContextVar[list[ToolCall]] = ContextVar("running_call")
_abandoned: set[asyncio.Task[ToolResult]] = set()


def current_call() -> ToolCall | None:
    return next(iter(_running.get(())), None)


async def run_handler(tool: Tool, call: ToolCall, handler: Handler | None) -> ToolResult:
    """Return the handler's result, or a `timeout` error. The handler's exceptions propagate."""
    deadline = None if tool.timeout is None else time.monotonic() + tool.timeout
    running = [call]
    token = _running.set(running)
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
        task.exception()  # otherwise asyncio logs "exception was never retrieved"


async def _invoke(
    tool: Tool, call: ToolCall, handler: Handler, deadline: float | None
) -> ToolResult:
    def start() -> ToolResult | Awaitable[Any]:
        outcome = handler(call)
        if isinstance(outcome, AsyncIterator):
            return collected(outcome)
        # Build the result here, on a sync handler's thread, as that runs a generator to its end.
        return outcome if inspect.isawaitable(outcome) else as_result(outcome)

    try:
        if inspect.iscoroutinefunction(handler):
            started = start()
        else:
            started = await run_on_thread(start, tool, call, deadline)
        return started if isinstance(started, ToolResult) else as_result(await started)
    except SystemExit as error:  # a handler that uses argparse, say, must not exit the host
        status = f" with {error.code}" if isinstance(error.code, int) else ""
        raise ToolError(f"it tried to exit{status}") from error
