"""Limits the threads of sync handlers, so that no tool or tenant can starve another.

Each call of a sync handler gets a new thread. Threads are counted for each tool and tenant, and a
call over the limit waits for its turn.

A thread cannot be stopped. If its caller times out or is cancelled, the thread keeps running, and
after its deadline it counts as stuck. Once a tenant has too many stuck calls of a tool, further
calls of that tool by that tenant fail at once.

At exit, the process waits a few seconds for the handlers that are not past their deadline.
"""

import asyncio
import atexit
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

from palette.runtime.caching import cached_per_tool
from palette.runtime.call import ToolCall
from palette.runtime.fair_slots import FairSlots, depth_of
from palette.runtime.result import ToolError
from palette.runtime.tenants import TenantKey, tenant_of
from palette.runtime.threads import in_thread
from palette.runtime.tool import Tool

T = TypeVar("T")

MAX_THREADS_PER_TENANT = 256
MAX_THREADS_PER_TOOL = 1024
RESERVED_PER_TENANT = 4
"""A tenant gets this many threads even if the tool has reached `MAX_THREADS_PER_TOOL`."""
MAX_STUCK_PER_TENANT = 32
GRACE_SECONDS = 60
"""How long a cancelled call without a deadline may keep running before it counts as stuck."""
EXIT_SECONDS = 10

_deadlines: dict[Future[Any], float] = {}
"""The handlers that are running."""


async def run_on_thread(
    function: Callable[[], T], tool: Tool, call: ToolCall, deadline: float | None
) -> T:
    """Run `function` for a call, once a thread is free. Raise ToolError if too many are stuck."""
    threads = _threads_by_depth(tool).setdefault(depth_of(call), _Threads())
    return await threads.run(function, tenant_of(call.agent), deadline)


class _Threads:
    """The threads of one tool. Its callers may be on different event loops."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots = FairSlots(MAX_THREADS_PER_TENANT, MAX_THREADS_PER_TOOL, RESERVED_PER_TENANT)
        self._stuck_from: dict[TenantKey, dict[Future[Any], float]] = {}
        """For each abandoned thread, the time from which it counts as stuck."""

    async def run(self, function: Callable[[], T], tenant: TenantKey, deadline: float | None) -> T:
        await self._slots.acquire(tenant, partial(self._check_not_stuck, tenant))
        try:
            future = in_thread(function)
        except RuntimeError:  # the system cannot start another thread
            self._slots.release(tenant)
            raise
        _deadlines[future] = deadline or float("inf")
        future.add_done_callback(partial(self._release, tenant))
        try:
            return await asyncio.wrap_future(future)
        finally:
            with self._lock:
                if not future.done():
                    stuck_from = deadline or time.monotonic() + GRACE_SECONDS
                    self._stuck_from.setdefault(tenant, {})[future] = stuck_from

    def _check_not_stuck(self, tenant: TenantKey) -> None:
        with self._lock:
            now, abandoned = time.monotonic(), self._stuck_from.get(tenant, {})
            if sum(since <= now for since in abandoned.values()) >= MAX_STUCK_PER_TENANT:
                raise ToolError("earlier calls of it are stuck, so it did not run. Try it later.")

    def _release(self, tenant: TenantKey, future: Future[Any]) -> None:
        _deadlines.pop(future, None)
        with self._lock:
            abandoned = self._stuck_from.get(tenant, {})
            abandoned.pop(future, None)
            if not abandoned:
                self._stuck_from.pop(tenant, None)
        self._slots.release(tenant)


@cached_per_tool
def _threads_by_depth(tool: Tool) -> dict[int, _Threads]:
    return {}


@atexit.register
def _let_handlers_finish() -> None:
    """A daemon thread is stopped wherever it is, such as between a debit and its credit."""
    end = time.monotonic() + EXIT_SECONDS
    for future, deadline in _deadlines.copy().items():
        wait([future], timeout=max(min(deadline, end) - time.monotonic(), 0))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_deadlines.clear)
