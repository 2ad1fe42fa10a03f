"""Runs one handler: on the right thread or loop, and no longer than its deadline."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, TypeVar

from palette.runtime.caching import cached_per_tool
from palette.runtime.call import ToolCall
from palette.runtime.payloads import as_result, collected
from palette.runtime.result import ToolError, ToolResult
from palette.runtime.threads import CLEANUP_SECONDS, in_thread, on_loop
from palette.runtime.tool import Tool

T = TypeVar("T")

MAX_THREADS_PER_TOOL = 256
MAX_STUCK_PER_TOOL = 32
_RETRY_SECONDS = 0.01

# The list is emptied when the handler returns, because a task that it started keeps this value.
_running: ContextVar[list[ToolCall]] = ContextVar("running_call")
_abandoned: set[asyncio.Task[ToolResult]] = set()


def current_call() -> ToolCall | None:
    return next(iter(_running.get(())), None)


async def run_handler(tool: Tool, call: ToolCall) -> ToolResult:
    """Return the handler's result, or a `timeout`. What the handler raises is passed on."""
    token = _running.set(running := [call])
    try:
        work = on_loop(tool.loop, lambda: _invoke(tool, call))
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


async def _invoke(tool: Tool, call: ToolCall) -> ToolResult:
    def start() -> ToolResult | Awaitable[Any]:
        outcome = tool.handler(call)
        if isinstance(outcome, AsyncIterator):
            return collected(outcome)
        # Made here, on a sync handler's thread, because making it runs a generator to its end.
        return outcome if inspect.isawaitable(outcome) else as_result(outcome)

    try:
        if inspect.iscoroutinefunction(tool.handler):
            started = start()
        else:
            started = await _threads_of(tool).run(start, is_nested=call.parent is not None)
        return started if isinstance(started, ToolResult) else as_result(await started)
    except SystemExit as error:  # a wrapped command-line parser must not end the host
        status = f" with {error.code}" if isinstance(error.code, int) else ""
        raise ToolError(f"it tried to exit{status}") from error


class _Threads:
    """The threads of one sync handler. Each tool has its own, so that none starves another."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: set[Future[Any]] = set()
        self._stuck: set[Future[Any]] = set()
        """Those that run on, though their callers have stopped waiting."""

    async def run(self, function: Callable[[], T], is_nested: bool) -> T:
        # Callers may be on different loops, so they share nothing that they could await.
        while (future := self._start(function, is_nested)) is None:
            await asyncio.sleep(_RETRY_SECONDS)
        future.add_done_callback(self._forget)
        try:
            return await asyncio.wrap_future(future)
        finally:
            with self._lock:
                if not future.done():
                    self._stuck.add(future)

    def _start(self, function: Callable[[], T], is_nested: bool) -> Future[T] | None:
        with self._lock:
            if len(self._stuck) >= MAX_STUCK_PER_TOOL:
                raise ToolError("earlier calls of it are stuck, so it did not run. Try it later.")
            # A nested call must not wait, as the calls around it may hold every place.
            if len(self._running) >= MAX_THREADS_PER_TOOL and not is_nested:
                return None
            self._running.add(future := in_thread(function))
            return future

    def _forget(self, future: Future[Any]) -> None:
        with self._lock:
            self._running.discard(future)
            self._stuck.discard(future)


@cached_per_tool
def _threads_of(tool: Tool) -> _Threads:
    return _Threads()
