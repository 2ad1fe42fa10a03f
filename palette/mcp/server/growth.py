"""Under `--grow`, each unlock joins the client's list."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

import anyio

from palette.manager import Palette
from palette.mcp.client.caller import caller
from palette.mcp.server.menu import Menu
from palette.mcp.server.requests import Request
from palette.runtime import Agent, Proceed, Tool, ToolCall, ToolResult

_HOLD_SECONDS = 2


class Growth:
    def __init__(
        self, palette: Palette, agent: Agent, menu: Menu, announce: Callable[[], Awaitable[None]]
    ) -> None:
        self._palette, self.agent, self._menu, self._send = palette, agent, menu, announce
        self._client_is_current = asyncio.Event()
        self._announced = self._ever_heeded = False
        palette.runtime.around(self._announcing, agent)

    def note_listing(self) -> None:
        self._ever_heeded |= self._announced
        self._client_is_current.set()

    async def is_listed(self, request: Request, tool: Tool) -> bool:
        """Whether the client can call the tool by name, where its own rule for that tool applies.

        A call without a search lists the tool first. Otherwise that would be a way round the rule.
        """
        self._palette.unlock(self.agent, [tool.name])
        await self._announce()
        return self._menu.client_has(tool) or (self._ever_heeded and self._menu.has(tool))

    def schemas(self, tools: Sequence[Tool]) -> list[str]:
        """A client may list again, and still send its model the old list once more."""
        lines = [
            t.declaration().model_dump_json()
            for t in tools
            if self._menu.client_has(t) and not t.exempt
        ]
        return ["Their schemas, should your list be late:", *lines] if lines else []

    async def _announcing(self, call: ToolCall, proceed: Proceed) -> ToolResult:
        result = await proceed(call)
        if call.parent is None and caller.get():
            await self._announce()
        return result

    async def _announce(self) -> None:
        """A client that lists again only after the result would miss the model's next request."""
        if self._menu.update():
            heeded_so_far, self._announced = self._client_is_current.is_set(), True
            self._client_is_current.clear()
            await self._send()
            with anyio.move_on_after(_HOLD_SECONDS if heeded_so_far else 0):
                await self._client_is_current.wait()
