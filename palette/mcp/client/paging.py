"""Hands a long list of tools to the MCP SDK in pages.

The SDK validates a page without a break, which for thousands of tools would hold up the event loop.
"""

from collections.abc import Awaitable, Callable
from secrets import token_hex
from typing import Any, Self

import mcp_types as types
from mcp.shared.message import SessionMessage

TOOLS_AT_A_TIME = 100
_KEPT_LISTS = 32
"""A check that a server is alive reads only a first page, and leaves the rest behind."""


class Pager:
    """The SDK's stream to a server. It answers the requests for the pages that it has held back.

    Args:
        outgoing: The real stream.
        receive: Delivers a message as if it came from the server.
    """

    def __init__(self, outgoing: Any, receive: Callable[[SessionMessage], Awaitable[None]]) -> None:
        self._outgoing, self._receive = outgoing, receive
        self._held_back: dict[str, dict[str, Any]] = {}

    def shorten(self, result: dict[str, Any]) -> None:
        """If a result is a long list of tools, hold back all but its first page."""
        tools = result.get("tools")
        if isinstance(tools, list) and len(tools) > TOOLS_AT_A_TIME and "content" not in result:
            self._held_back[cursor := token_hex(16)] = result | {"tools": tools[TOOLS_AT_A_TIME:]}
            result |= {"tools": tools[:TOOLS_AT_A_TIME], "nextCursor": cursor}
            if len(self._held_back) > _KEPT_LISTS:
                del self._held_back[next(iter(self._held_back))]

    async def send(self, item: SessionMessage) -> None:
        match item.message:
            case types.JSONRPCRequest(id=id, params={"cursor": str(c)}) if c in self._held_back:
                page = types.JSONRPCResponse(jsonrpc="2.0", id=id, result=self._held_back.pop(c))
                await self._receive(SessionMessage(page))
            case _:
                await self._outgoing.send(item)

    async def aclose(self) -> None:
        await self._outgoing.aclose()

    async def __aenter__(self) -> Self:
        await self._outgoing.__aenter__()
        return self

    async def __aexit__(self, *exc_info: object) -> Any:
        return await self._outgoing.__aexit__(*exc_info)
