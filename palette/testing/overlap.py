"""Makes several requests to a host overlap, deterministically.

A host that keeps "the current request" in shared state mixes up overlapping requests. Two things
force the overlap:

- The requests start together. Async requests are tasks of one loop. Sync requests run on threads,
  and a trace function makes those threads execute the host's code line by line in lockstep.
- Inside the runtime, each call waits until all have arrived. They then continue one at a time, in
  the order of the requests. Or, to overlap the answers to approval requests, each call waits with
  its request, and all return together.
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

_TIMEOUT_SECONDS = 2
"""How long requests wait for each other. Without a limit, a serial host would deadlock."""
_GATHER_SECONDS = 0.05
_LIBRARY_FOLDERS = (
    str(Path(palette.__file__).parent),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<",  # code without a file, such as `<frozen importlib._bootstrap>`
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
        self._in_step = threading.Barrier(len(requests), timeout=_TIMEOUT_SECONDS / 4)
        self._all_arrived = threading.Event()
        self._in_runtime = threading.Barrier(len(requests), self._all_arrived.set, _TIMEOUT_SECONDS)
        self._on_loop: dict[asyncio.AbstractEventLoop, asyncio.Event] = {}
        self._finished = [threading.Event() for _ in requests]

    def run(self, runtime: ToolRuntime, stepper: Stepper) -> None:
        self._run(runtime, stepper, self._wait_for_the_others)

    def pause_together(self, runtime: ToolRuntime, stepper: Stepper) -> None:
        """Run requests that need approval, so that the host holds all before it answers one."""
        self._run(runtime, stepper, self._return_together)

    def _run(self, runtime: ToolRuntime, stepper: Stepper, wrapper: Callable[..., Any]) -> None:
        positions = range(len(self._requests))
        with runtime.around(wrapper):
            with ThreadPoolExecutor(len(positions)) as threads:
                outcomes = [*threads.map(self._start, positions)]
            stepper.run(self._finish_all, outcomes)

    def _start(self, position: int) -> object:
        """Make a sync request, or get an async one's awaitable."""
        earlier_tracer, outcome = sys.gettrace(), None
        sys.settrace(self._keep_in_step)
        try:
            outcome = self._call(*self._requests[position])
            return outcome
        finally:
            sys.settrace(earlier_tracer)
            self._in_step.abort()
            if not inspect.isawaitable(outcome):
                self._mark_finished(position)

    async def _finish_all(self, outcomes: Sequence[object]) -> None:
        async def finish(position: int, outcome: Awaitable[object]) -> None:
            try:
                await outcome
            finally:
                self._mark_finished(position)

        waiting = [(at, each) for at, each in enumerate(outcomes) if inspect.isawaitable(each)]
        await asyncio.gather(*(finish(position, outcome) for position, outcome in waiting))

    def _mark_finished(self, position: int) -> None:
        self._finished[position].set()
        self._in_runtime.abort()  # a refused request never reaches the runtime, so stop waiting

    def _keep_in_step(self, frame: FrameType, event: str, argument: object) -> Any:
        """Trace the host's code, and wait at each line for the other threads."""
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

    async def _return_together(
        self, call: ToolCall, proceed: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        result = await proceed(call)
        if result.pending:
            with suppress(threading.BrokenBarrierError):
                await asyncio.to_thread(self._in_runtime.wait)
            # Threads wake at different times. Tasks of one loop can go on in the same iteration.
            together = self._on_loop.setdefault(asyncio.get_running_loop(), asyncio.Event())
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, together.set)
            await together.wait()
        return result

    def _wait_for_turn(self, position: int) -> None:
        with suppress(threading.BrokenBarrierError):
            self._in_runtime.wait()
        if position and self._all_arrived.is_set():
            self._finished[position - 1].wait(_TIMEOUT_SECONDS)
