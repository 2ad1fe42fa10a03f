"""Makes several requests to a host overlap, in the same way in every run.

Two things force the overlap. The requests start together: async ones as tasks of one loop, and
sync ones on threads that go through the host's code line by line in step. And inside the runtime
each call waits until all have arrived, and they then leave in the order in which they started.
A host that keeps "the current request" anywhere shared will mix them up.
"""

import asyncio
import inspect
import sys
import sysconfig
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import palette
from palette.runtime import ToolCall, ToolResult, ToolRuntime
from palette.testing.stepper import Stepper

_PATIENCE_SECONDS = 2
"""A host may serve one request at a time. The others then stop waiting for each other."""
_LIBRARY_FOLDERS = (
    str(Path(palette.__file__).parent),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<",
)


class Request(NamedTuple):
    """The arguments of `Driver.call`. Requests that overlap need different names or arguments."""

    agent_id: str
    name: str
    arguments: dict[str, Any]


class Overlap:
    """One set of overlapping requests."""

    def __init__(self, call: Callable[..., object], requests: Sequence[Request]) -> None:
        self._call, self._requests = call, requests
        self._in_step = threading.Barrier(len(requests), timeout=_PATIENCE_SECONDS / 4)
        self._have_met = threading.Event()
        self._in_runtime = threading.Barrier(len(requests), self._have_met.set, _PATIENCE_SECONDS)
        self._finished = [threading.Event() for _ in requests]

    def run(self, runtime: ToolRuntime, stepper: Stepper) -> None:
        places = range(len(self._requests))
        with runtime.around(self._wait_for_the_others):
            with ThreadPoolExecutor(len(places)) as threads:
                outcomes = [*threads.map(self._start, places)]
            stepper.run(self._finish_all, outcomes)

    def _start(self, place: int) -> object:
        """Make a sync request, or get an async one's awaitable."""
        earlier_tracer, outcome = sys.gettrace(), None
        sys.settrace(self._keep_in_step)
        try:
            return (outcome := self._call(*self._requests[place]))
        finally:
            sys.settrace(earlier_tracer)
            self._in_step.abort()
            if not inspect.isawaitable(outcome):
                self._mark_finished(place)

    async def _finish_all(self, outcomes: Sequence[object]) -> None:
        async def finish(place: int, outcome: Awaitable[object]) -> None:
            try:
                await outcome
            finally:
                self._mark_finished(place)

        waiting = [(at, each) for at, each in enumerate(outcomes) if inspect.isawaitable(each)]
        await asyncio.gather(*(finish(place, outcome) for place, outcome in waiting))

    def _mark_finished(self, place: int) -> None:
        self._finished[place].set()
        self._in_runtime.abort()  # it may have been refused before it reached the runtime

    def _keep_in_step(self, frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS):
            return None
        with suppress(threading.BrokenBarrierError):
            self._in_step.wait()
        return self._keep_in_step

    async def _wait_for_the_others(
        self, call: ToolCall, proceed: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        calls = [(each.name, each.arguments) for each in self._requests]
        if (call.name, call.arguments) in calls:
            await asyncio.to_thread(self._wait_for_turn, calls.index((call.name, call.arguments)))
        return await proceed(call)

    def _wait_for_turn(self, place: int) -> None:
        with suppress(threading.BrokenBarrierError):
            self._in_runtime.wait()
        if place and self._have_met.is_set():
            self._finished[place - 1].wait(_PATIENCE_SECONDS)
