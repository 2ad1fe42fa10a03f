"""One life of a server: from its start until the connection is lost."""

import asyncio
from collections.abc import Callable
from typing import Any, Literal, NoReturn

import anyio
import mcp_types as types
from mcp import Client, MCPError
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from palette.mcp.listing import list_tools, mend_page
from palette.mcp.transport import Wire
from palette.runtime import ToolCall

LOST = (ConnectionClosedError, SessionNotFoundError)

MAX_START_SECONDS = 300

_RELISTEN_SECONDS = 1
_BURST_SECONDS = 0.05  # servers announce each of many changes
_READINGS = 3


class Session:
    def __init__(self, wire: Wire, mode: str, warn: Callable[[str], None]) -> None:
        self.era: Literal["old", "new"] | None = None
        """Known once the server has answered."""
        self.sound = False
        """Whether the server answered its last listing, and nothing has gone wrong since."""
        self._warn = warn
        self._stale = asyncio.Event()
        self._client = Client(
            wire.open(self._mend, self.doubt),
            mode=mode,
            message_handler=self._on_message,
            validate_tool_results=False,
            cache=None,
        )

    async def run(self, on_tools: Callable[[list[types.Tool]], None]) -> NoReturn:
        """Gives `on_tools` each new list, and raises when the server is lost."""
        with anyio.fail_after(MAX_START_SECONDS) as start:
            async with self._client as client, anyio.create_task_group() as tasks:
                self.era = "new" if client.protocol_version in MODERN_PROTOCOL_VERSIONS else "old"
                offered = client.server_capabilities.tools
                if self.era == "new" and offered and offered.list_changed:
                    tasks.start_soon(self._listen)
                while True:
                    try:
                        tools = await self._list()
                    except MCPError as error:
                        if not self.sound or isinstance(error, LOST):
                            raise
                        self._warn(f"its last list stays, as it gave no new one: {error}")
                    else:
                        self.sound, start.deadline = True, float("inf")
                        on_tools(tools)
                    await self._stale.wait()
                    await asyncio.sleep(_BURST_SECONDS)
        raise AssertionError("only an exception ends the loop")

    async def call(self, name: str, call: ToolCall) -> types.CallToolResult:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            call.progress(progress, total, message)

        try:
            return await self._client.call_tool(name, call.arguments, progress_callback=on_progress)
        except LOST:
            self.doubt()
            raise

    def doubt(self) -> None:
        """Have the server listed again, which tells whether it is still there."""
        self.sound = False
        self._stale.set()

    async def _list(self) -> list[types.Tool]:
        # A change between two pages can drop a tool that never left, so that list is read again.
        for _ in range(_READINGS if self.sound else 1):
            self._stale.clear()
            tools = await list_tools(self._client, self._warn)
            if not self._stale.is_set():
                break
        return tools

    async def _listen(self) -> None:
        while True:
            try:
                async with self._client.listen(tools_list_changed=True) as changes:
                    self._stale.set()  # nothing is replayed
                    async for _ in changes:
                        self._stale.set()
            except (SubscriptionLost, *LOST):
                self._stale.set()  # the listing tells a dropped stream from a lost server
            except MCPError as error:
                self._warn(f"it will not tell of changes to its tools: {error}")
                return
            await asyncio.sleep(_RELISTEN_SECONDS)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._stale.set()

    def _mend(self, result: dict[str, Any]) -> None:
        if self.era and isinstance(result.get("tools"), list) and "content" not in result:
            mend_page(result, self._client.protocol_version, self._warn)
