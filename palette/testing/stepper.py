"""Takes a driver's steps, whether they are sync or async."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any, Self


class Stepper:
    """All async steps share one event loop, on which a host's tasks live on between them."""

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
