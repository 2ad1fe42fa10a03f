"""Helpers that run sync code from async code, and coroutines from sync code or another loop."""

import asyncio
import contextvars
import inspect
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from palette.runtime.result import ToolError

T = TypeVar("T")

CLEANUP_SECONDS = 0.1
"""How long cancelled work may take to finish before it is abandoned."""

# The loops whose threads are waiting in `run_blocking`. Work sent to one of them would deadlock.
_blocked_loops: contextvars.ContextVar[tuple[asyncio.AbstractEventLoop, ...]]
_blocked_loops = contextvars.ContextVar("blocked_loops", default=())


def is_async(function: object) -> bool:
    """Return whether a function or callable object is a coroutine function."""
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


class _Thread(threading.Thread):
    """A daemon thread that does not pass that on, so a thread that a handler starts may finish."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._passes_on, self._is_at_work = threading.current_thread().daemon, False
        super().__init__(target=work, name="palette-call", daemon=True)

    @property
    def daemon(self) -> bool:  # type: ignore[override]
        """A new thread copies this from the thread that creates it."""
        return self._passes_on if self._is_at_work else True

    def run(self) -> None:
        self._is_at_work = True
        super().run()


def in_thread(function: Callable[[], T]) -> Future[T]:
    """Start `function` on a thread of its own, with the caller's context variables.

    A pool would deadlock once handlers that wait for sub-agents fill it, and would make the
    process wait at exit for a handler that is past its deadline.
    """
    future: Future[T] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except StopIteration as error:  # an asyncio future cannot carry StopIteration
                future.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                future.set_exception(error)

    _Thread(partial(contextvars.copy_context().run, work)).start()
    return future


if sys.platform == "win32":
    _PlatformLoop = asyncio.ProactorEventLoop
else:
    _PlatformLoop = asyncio.SelectorEventLoop


class _Loop(_PlatformLoop):
    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        """Skip the wait for executor threads, as one may belong to a handler that timed out."""


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to completion from sync code, even if this thread is running a loop."""

    def run() -> T:
        # A factory keeps the runner from replacing this thread's current loop.
        runner = asyncio.Runner(loop_factory=_Loop)
        try:
            return runner.run(coroutine)
        finally:
            # `close` waits for leftover tasks, which may never end, so limit the wait.
            if asyncio.all_tasks(runner.get_loop()):
                wait([in_thread(runner.close)], CLEANUP_SECONDS)
            else:
                runner.close()

    loop = _running_loop()
    if loop is None:
        return run()
    token = _blocked_loops.set((*_blocked_loops.get(), loop))
    try:
        return in_thread(run).result()
    finally:
        _blocked_loops.reset(token)


class CallingThread:
    """Runs a coroutine from sync code, and lets it call sync functions on the original thread.

    A framework tool may depend on its thread, for a thread-local tenant or a database connection.
    The coroutine's loop is stopped during such a call, so the function may run its own loop.
    """

    def __init__(self) -> None:
        self._jobs: list[Callable[[], None]] = []

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run the coroutine to completion, and return its result."""
        with closing(_Loop()) as loop:
            task = loop.create_task(coroutine)
            task.add_done_callback(lambda _: loop.stop())
            while not task.done():
                if _running_loop() is None:
                    loop.run_forever()
                else:  # a thread runs one loop at a time
                    in_thread(loop.run_forever).result()
                while self._jobs:
                    self._jobs.pop(0)()
            return task.result()

    async def call(self, function: Callable[[], T]) -> T:
        """Call `function` on the thread that called `run`. Await this inside the coroutine."""
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        future: asyncio.Future[T] = loop.create_future()

        def job() -> None:
            if future.cancelled():
                return
            try:
                future.set_result(context.run(function))
            except StopIteration as error:  # an asyncio future cannot carry StopIteration
                future.set_exception(RuntimeError(repr(error)))
            except Exception as error:
                future.set_exception(error)

        self._jobs.append(job)
        loop.stop()
        return await future


async def on_loop(
    loop: asyncio.AbstractEventLoop | None, start: Callable[[], Coroutine[Any, Any, T]]
) -> T:
    """Run `start()` on `loop`, or on the current loop if it is None. Cancellation propagates."""
    if loop is None or loop is asyncio.get_running_loop():
        return await start()
    if loop in _blocked_loops.get():
        raise ToolError(
            "it runs on the event loop that execute_sync() is blocking. "
            "Use `await runtime.execute(...)` there, or call from another thread."
        )
    if not loop.is_running():
        raise ToolError("the event loop that it is bound to is not running.")
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(start(), loop))


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
