"""Limits the threads of sync handlers, so that no tool or tenant can starve another.

Each call of a sync handler gets a new thread. Threads are counted for each tool and tenant, and a
call over the limit waits for its turn.

A thread cannot be stopped. If its caller times out or is cancelled, the thread keeps running, and
after its deadline it counts as stuck. Once a tenant has too many stuck calls of a tool, further
calls of that tool by that tenant fail at once.
"""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from palette.runtime.caching import cached_per_tool
from palette.runtime.call import ToolCall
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


async def run_on_thread(
    function: Callable[[], T], tool: Tool, call: ToolCall, deadline: float | None
) -> T:
    """Run `function` for a call, once a thread is free. Raise ToolError if too many are stuck."""
    # Each depth of nesting has its own threads. Otherwise outer calls could hold them all, while
    # each waits for a nested call that waits for a thread.
    depth, outer = 0, call.parent
    while outer is not None:
        depth, outer = depth + 1, outer.parent
    threads = _threads_by_depth(tool).setdefault(depth, _Threads())
    return await threads.run(function, tenant_of(call.agent), deadline)


class _Threads:
    """The threads of one tool. Its callers may be on different event loops."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: Counter[TenantKey] = Counter()
        self._total = 0
        self._stuck_from: dict[TenantKey, dict[Future[Any], float]] = {}
        """For each abandoned thread, the time from which it counts as stuck."""
        self._waiting: dict[TenantKey, dict[asyncio.Event, asyncio.AbstractEventLoop]] = {}

    async def run(self, function: Callable[[], T], tenant: TenantKey, deadline: float | None) -> T:
        await self._reserve(tenant)
        try:
            future = in_thread(function)
        except RuntimeError:  # the system cannot start another thread
            self._release(tenant, None)
            raise
        future.add_done_callback(partial(self._release, tenant))
        try:
            return await asyncio.wrap_future(future)
        finally:
            with self._lock:
                if not future.done():
                    stuck_from = deadline or time.monotonic() + GRACE_SECONDS
                    self._stuck_from.setdefault(tenant, {})[future] = stuck_from

    async def _reserve(self, tenant: TenantKey) -> None:
        wake_up = asyncio.Event()
        try:
            while not self._reserve_or_queue(tenant, wake_up):
                with suppress(TimeoutError):  # wake up periodically to check for stuck calls
                    async with asyncio.timeout(GRACE_SECONDS):
                        await wake_up.wait()
                wake_up.clear()
        except BaseException:
            with self._lock:
                _remove(self._waiting, tenant, wake_up)
                self._wake_next()  # if this call was woken for a free thread, pass the turn on
            raise

    def _reserve_or_queue(self, tenant: TenantKey, wake_up: asyncio.Event) -> bool:
        """Reserve a thread and return True, or join the tenant's queue and return False."""
        with self._lock:
            now, abandoned = time.monotonic(), self._stuck_from.get(tenant, {})
            if sum(since <= now for since in abandoned.values()) >= MAX_STUCK_PER_TENANT:
                raise ToolError("earlier calls of it are stuck, so it did not run. Try it later.")
            if not self._has_room(tenant):
                self._waiting.setdefault(tenant, {})[wake_up] = asyncio.get_running_loop()
                return False
            _remove(self._waiting, tenant, wake_up)
            self._running[tenant] += 1
            self._total += 1
            return True

    def _has_room(self, tenant: TenantKey) -> bool:
        is_tool_full = self._total >= MAX_THREADS_PER_TOOL
        limit = RESERVED_PER_TENANT if is_tool_full else MAX_THREADS_PER_TENANT
        return self._running[tenant] < limit

    def _release(self, tenant: TenantKey, future: Future[Any] | None) -> None:
        with self._lock:
            self._total -= 1
            self._running[tenant] -= 1
            if not self._running[tenant]:
                del self._running[tenant]
            _remove(self._stuck_from, tenant, future)
            self._wake_next()

    def _wake_next(self) -> None:
        """Wake the first waiting call of the tenant that has the fewest threads, if it has room."""
        while self._waiting:
            tenant = min(self._waiting, key=self._running.__getitem__)
            if not self._has_room(tenant):
                return
            wake_up, loop = next(iter(self._waiting[tenant].items()))
            _remove(self._waiting, tenant, wake_up)
            with suppress(RuntimeError):  # if the waiter's loop is closed, try the next waiter
                loop.call_soon_threadsafe(wake_up.set)
                return


def _remove(by_tenant: dict[TenantKey, dict[Any, Any]], tenant: TenantKey, key: object) -> None:
    entries = by_tenant.get(tenant, {})
    entries.pop(key, None)
    if not entries:
        by_tenant.pop(tenant, None)


@cached_per_tool
def _threads_by_depth(tool: Tool) -> dict[int, _Threads]:
    return {}
