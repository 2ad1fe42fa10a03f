"""Under `--grow`, adds each unlocked tool to the client's list of tools."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

import anyio

from palette.gateway.server.tool_list import ToolList
from palette.manager import Palette
from palette.mcp.client.caller import caller
from palette.runtime import Agent, Proceed, Tool, ToolCall, ToolResult

_HOLD_SECONDS = 2


class GrowingList:
    """Announces each change to the list, and waits briefly for the client to fetch it."""

    def __init__(
        self,
        palette: Palette,
        agent: Agent,
        tool_list: ToolList,
        announce: Callable[[], Awaitable[None]],
    ) -> None:
        self._palette, self.agent, self._tool_list, self._send = palette, agent, tool_list, announce
        self._client_is_current = asyncio.Event()
        self._announced = self._client_has_relisted = False
        palette.runtime.around(self._announcing, agent)

    def note_listing(self) -> None:
        self._client_has_relisted |= self._announced
        self._client_is_current.set()

    async def is_listed(self, tool: Tool) -> bool:
        """Add the tool to the list, and return whether the client can now call it by name.

        If so, the caller refuses to run it through `tool_call`, which would bypass the client's own
        rule for that tool. The tool is listed first, so that skipping the search is no bypass
        either.
        """
        self._palette.unlock(self.agent, [tool.name])
        await self._announce()
        return self._tool_list.client_has(tool) or (
            self._client_has_relisted and self._tool_list.has(tool)
        )

    def schemas(self, tools: Sequence[Tool]) -> list[str]:
        """Return the definitions as text, as a client may still send the model its old list."""
        lines = [
            t.declaration().model_dump_json()
            for t in tools
            if self._tool_list.client_has(t) and not t.exempt
        ]
        return ["Their schemas, should your list be late:", *lines] if lines else []

    async def _announcing(self, call: ToolCall, proceed: Proceed) -> ToolResult:
        result = await proceed(call)
        if call.parent is None and caller.get():
            await self._announce()
        return result

    async def _announce(self) -> None:
        """Announce a change and wait briefly, so that the model's next request has the list."""
        if self._tool_list.update():
            was_current, self._announced = self._client_is_current.is_set(), True
            self._client_is_current.clear()
            await self._send()
            with anyio.move_on_after(_HOLD_SECONDS if was_current else 0):
                await self._client_is_current.wait()
