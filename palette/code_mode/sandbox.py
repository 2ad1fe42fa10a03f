"""A pool of sandboxed worker processes that async code can check out.

It drives Monty's sync pool from threads, because Monty's async pool can abort the interpreter at
exit.
"""

import asyncio
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from pydantic_monty import Monty, MontySession, ResourceLimits

from palette.code_mode.limits import Limits

T = TypeVar("T")

_CHECKOUT_ATTEMPT_SECONDS = 0.1


class Worker:
    """One Monty session, and the thread that makes the blocking calls to it."""

    session: MontySession

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="palette-program")
        self.checked_out = ExitStack()
        self.pid: int | None = None
        self._busy = False
        self._lock = threading.Lock()

    async def run(self, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        self._busy = True
        step = self.thread.submit(partial(function, *args, **kwargs))
        try:
            return await asyncio.wrap_future(step)
        finally:
            self._busy = not step.done()

    def interrupt(self) -> None:
        """Kill the worker process if it is computing. The pool replaces the process."""
        with self._lock, suppress(OSError):
            if self._busy and self.pid:
                os.kill(self.pid, getattr(signal, "SIGKILL", signal.SIGTERM))

    def check_in(self) -> None:
        with self._lock:
            self.pid = None
        self.checked_out.close()


class Sandbox:
    def __init__(self, limits: Limits) -> None:
        self._limits: ResourceLimits = {
            "max_feed_duration_secs": limits.run_seconds,
            "max_memory": limits.memory_bytes,
            # Each call suspends twice; the rest is for sleeps, clocks and undefined names.
            "max_suspensions": 4 * limits.calls + 10_000,
        }
        self._workers: set[Worker] = set()
        self._pool = Monty(
            max_processes=limits.programs, checkout_timeout=_CHECKOUT_ATTEMPT_SECONDS
        )
        self._pool.__enter__()

    def close(self) -> None:
        for worker in self._workers.copy():
            worker.interrupt()
        self._pool.__exit__(None, None, None)

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[Worker]:
        worker = Worker()
        self._workers.add(worker)
        try:
            while not await worker.run(self._check_out, worker):
                pass  # retry in short attempts, so that the wait can be cancelled
            yield worker
        finally:
            worker.interrupt()
            self._workers.remove(worker)
            returned = worker.thread.submit(worker.check_in)
            worker.thread.shutdown(wait=False)
            await asyncio.shield(asyncio.wrap_future(returned))

    def _check_out(self, worker: Worker) -> bool:
        checkout = self._pool.checkout(limits=self._limits, os_policy={"sleep": "call_host"})
        try:
            worker.session = worker.checked_out.enter_context(checkout)
        except TimeoutError:
            return False
        worker.pid = worker.session.worker_pid
        return True
