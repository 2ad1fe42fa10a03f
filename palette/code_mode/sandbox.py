"""A pool of sandboxed worker processes that async code can check out.

It drives Monty's sync pool from threads, because Monty's async pool can abort the interpreter at
exit. Monty does not survive a fork, so a pool is opened only for the first program.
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
from palette.runtime import FairSlots, ToolCall, depth_of, tenant_of

T = TypeVar("T")

_CHECKOUT_ATTEMPT_SECONDS = 0.1
_RESERVE_FACTOR = 4
"""As each tenant always gets one program, a pool may grow to this many times `programs`."""
_FORKED = (
    "a program had run before this process was forked, and the sandbox does not survive that. "
    "Run the first program only after the fork."
)

_used_in: set[int] = set()
"""The process that has opened a pool, if one has."""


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
    """Each depth of nested calls has its own pool, so programs that delegate cannot deadlock."""

    def __init__(self, limits: Limits) -> None:
        self._limits: ResourceLimits = {
            "max_feed_duration_secs": limits.run_seconds,
            "max_memory": limits.memory_bytes,
            # Each call suspends twice; the rest is for sleeps, clocks and undefined names.
            "max_suspensions": 4 * limits.calls + 10_000,
        }
        self._workers: set[Worker] = set()
        self._programs = limits.programs
        self._slots: dict[int, FairSlots] = {}
        self._pools: dict[int, Monty] = {}
        self._lock, self._is_closed = threading.Lock(), False

    def close(self) -> None:
        if _is_forked():  # the workers are the parent's
            return
        for worker in self._workers.copy():
            worker.interrupt()
        with self._lock:
            self._is_closed = True
        for pool in self._pools.values():
            pool.__exit__(None, None, None)

    @asynccontextmanager
    async def worker(self, call: ToolCall) -> AsyncIterator[Worker]:
        """Wait for a worker for a call of `run_code`. Raises ValueError if there can be none."""
        if _is_forked():
            raise ValueError(_FORKED)
        depth, tenant = depth_of(call), tenant_of(call.agent)
        slots = self._slots.setdefault(depth, FairSlots(self._programs, self._programs, reserved=1))
        await slots.acquire(tenant)
        worker = Worker()
        self._workers.add(worker)
        try:
            while not await worker.run(self._check_out, worker, depth):
                pass  # retry in short attempts, so that the wait can be cancelled
            yield worker
        finally:
            worker.interrupt()
            self._workers.remove(worker)
            slots.release(tenant)
            returned = worker.thread.submit(worker.check_in)
            worker.thread.shutdown(wait=False)
            await asyncio.shield(asyncio.wrap_future(returned))

    def _check_out(self, worker: Worker, depth: int) -> bool:
        checkout = self._pool(depth).checkout(limits=self._limits, os_policy={"sleep": "call_host"})
        try:
            worker.session = worker.checked_out.enter_context(checkout)
        except TimeoutError:
            return False
        worker.pid = worker.session.worker_pid
        return True

    def _pool(self, depth: int) -> Monty:
        with self._lock:
            if self._is_closed:
                raise ValueError("Code Mode was unloaded.")
            if depth not in self._pools:
                _used_in.add(os.getpid())
                size = _RESERVE_FACTOR * self._programs
                pool = Monty(max_processes=size, checkout_timeout=_CHECKOUT_ATTEMPT_SECONDS)
                self._pools[depth] = pool.__enter__()
            return self._pools[depth]


def _is_forked() -> bool:
    return bool(_used_in) and os.getpid() not in _used_in
