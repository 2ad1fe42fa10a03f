"""Runs a driver's methods from sync test code, whether they are sync or async."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any, Self


class Stepper:
    """Runs all async steps on one event loop, so that a host's tasks survive between steps."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def run(self, step: Callable[..., Any], *arguments: Any) -> Any:
        async def finish() -> Any:
            return await outcome

        outcome = step(*arguments)
        return self._runner.run(finish()) if inspect.isawaitable(outcome) else outcome

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._runner.close()
