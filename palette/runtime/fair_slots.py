"""Limits how much work runs at once, so that no tenant can shut out another."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from palette.runtime.call import ToolCall
from palette.runtime.tenants import TenantKey

_RECHECK_SECONDS = 60


def depth_of(call: ToolCall) -> int:
    """Return how many calls enclose this one.

    Each depth needs slots of its own. Otherwise outer calls could hold them all, while each waits
    for a nested call that waits for a slot.
    """
    depth, outer = 0, call.parent
    while outer is not None:
        depth, outer = depth + 1, outer.parent
    return depth


class FairSlots:
    """A semaphore for several tenants, whose callers may be on different event loops.

    Args:
        per_tenant: How many slots one tenant may have.
        total: How many all tenants may have together, except for `reserved`.
        reserved: How many a tenant gets even if `total` is reached.
    """

    def __init__(self, per_tenant: int, total: int, reserved: int) -> None:
        self._per_tenant, self._max_total, self._reserved = per_tenant, total, reserved
        self._lock = threading.Lock()
        self._taken: Counter[TenantKey] = Counter()
        self._total = 0
        self._waiting: dict[TenantKey, dict[asyncio.Event, asyncio.AbstractEventLoop]] = {}

    async def acquire(self, tenant: TenantKey, check: Callable[[], object] = lambda: None) -> None:
        """Wait for a slot. `check` runs at first and now and then, and may raise to give up."""
        wake_up = asyncio.Event()
        try:
            check()
            while not self._take_or_queue(tenant, wake_up):
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RECHECK_SECONDS):
                        await wake_up.wait()
                wake_up.clear()
                check()
        except BaseException:
            with self._lock:
                self._leave_queue(tenant, wake_up)
                self._wake_next()  # if this call was woken for a free slot, pass the turn on
            raise

    def release(self, tenant: TenantKey) -> None:
        with self._lock:
            self._total -= 1
            self._taken[tenant] -= 1
            if not self._taken[tenant]:
                del self._taken[tenant]
            self._wake_next()

    def _take_or_queue(self, tenant: TenantKey, wake_up: asyncio.Event) -> bool:
        """Take a slot and return True, or join the tenant's queue and return False."""
        with self._lock:
            if not self._has_room(tenant):
                self._waiting.setdefault(tenant, {})[wake_up] = asyncio.get_running_loop()
                self._wake_next()  # it may have been woken for a slot that only another can take
                return False
            self._leave_queue(tenant, wake_up)
            self._taken[tenant] += 1
            self._total += 1
            return True

    def _has_room(self, tenant: TenantKey) -> bool:
        limit = self._reserved if self._total >= self._max_total else self._per_tenant
        return self._taken[tenant] < limit

    def _wake_next(self) -> None:
        """Wake the first waiting call of the tenant that has the fewest slots, if it has room."""
        while self._waiting:
            tenant = min(self._waiting, key=self._taken.__getitem__)
            if not self._has_room(tenant):
                return
            wake_up, loop = next(iter(self._waiting[tenant].items()))
            self._leave_queue(tenant, wake_up)
            with suppress(RuntimeError):  # if the waiter's loop is closed, try the next waiter
                loop.call_soon_threadsafe(wake_up.set)
                return

    def _leave_queue(self, tenant: TenantKey, wake_up: asyncio.Event) -> None:
        queue = self._waiting.get(tenant, {})
        queue.pop(wake_up, None)
        if not queue:
            self._waiting.pop(tenant, None)
