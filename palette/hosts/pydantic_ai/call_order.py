"""Lets calls run side by side, except that a sequential one runs alone."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class CallOrder:
    def __init__(self) -> None:
        self._under_way: dict[asyncio.Event, bool] = {}

    @asynccontextmanager
    async def take(self, sequential: bool) -> AsyncIterator[None]:
        """Wait for the earlier calls that this one must not overlap."""
        earlier = [ended for ended, alone in self._under_way.items() if alone or sequential]
        self._under_way[ended := asyncio.Event()] = sequential
        try:
            for each in earlier:
                await each.wait()
            yield
        finally:
            del self._under_way[ended]
            ended.set()
