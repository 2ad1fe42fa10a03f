"""The wire to one server."""

import json
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, TextIO

import anyio
import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from palette.mcp import lifeline
from palette.mcp.entry import Entry

logger = logging.getLogger("palette")

MAX_EVENT_BYTES = 256 * 2**20

_MAX_LINE_CHARS = 10_000
_LAST_WORDS_SECONDS = 1
_ADVICE = {401: "HTTP 401. Put a valid token in `headers`; OAuth sign-in is not supported"}


class Wire:
    """One connection. It hears what the SDK does not tell: that it ended, and why."""

    def __init__(self, name: str, entry: Entry) -> None:
        self._name = name
        self._entry = entry
        self._complaints: deque[str] = deque(maxlen=20)

    @property
    def last_words(self) -> str:
        """The likeliest cause of a failure in the server's stderr, or its HTTP status."""
        lines = [*self._complaints]
        errors = [line for line in lines if "error" in line.partition(":")[0].lower()]
        return (errors or lines or [""])[-1][:300]

    @asynccontextmanager
    async def open(
        self, on_result: Callable[[dict[str, Any]], object], on_end: Callable[[], object]
    ) -> AsyncIterator[tuple[Any, Any]]:
        """A transport for the SDK. `on_result` may mend a result before the SDK checks it."""
        relayed, received = anyio.create_memory_object_stream[SessionMessage | Exception]()

        async def relay() -> None:
            with relayed, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in incoming:
                    if result := getattr(getattr(item, "message", None), "result", None):
                        on_result(result)
                    await relayed.send(item)
                on_end()

        async with AsyncExitStack() as stack:
            stack.enter_context(received)
            stack.enter_context(relayed)
            incoming, outgoing = await stack.enter_async_context(await self._transport(stack))
            tasks = await stack.enter_async_context(anyio.create_task_group())
            stack.callback(tasks.cancel_scope.cancel)
            tasks.start_soon(relay)
            yield received, outgoing

    async def _transport(self, stack: AsyncExitStack) -> Any:
        entry = self._entry
        if entry.type == "stdio":
            errlog = await stack.enter_async_context(self._stderr())
            return stdio_client(_process(entry), errlog)
        if entry.type == "sse":
            return sse_client(entry.url, entry.headers, max_sse_event_size=MAX_EVENT_BYTES)
        client = httpx2.AsyncClient(
            headers=entry.headers,
            timeout=httpx2.Timeout(30, read=None),  # a tool may work in silence for long
            event_hooks={"response": [self._note_status]},
        )
        return streamable_http_client(
            entry.url,
            http_client=await stack.enter_async_context(client),
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._complaints.clear()
            if response.is_error:
                self._complaints.append(
                    _ADVICE.get(status := response.status_code, f"HTTP {status}")
                )

    @asynccontextmanager
    async def _stderr(self) -> AsyncIterator[TextIO]:
        """The server's stderr, which goes to the log."""
        ours, theirs = os.pipe()
        reader = threading.Thread(target=self._log, args=[ours], name="palette-stderr", daemon=True)
        reader.start()
        try:
            with open(theirs, "w") as errlog:
                yield errlog
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(reader.join, _LAST_WORDS_SECONDS)

    def _log(self, descriptor: int) -> None:
        with open(descriptor, encoding="utf-8", errors="replace") as lines:
            while line := lines.readline(_MAX_LINE_CHARS):
                if line := self._entry.secrets.hide(line).strip():
                    self._complaints.append(line)
                    logger.info("%s: %s", self._name, line)


def _process(entry: Entry) -> StdioServerParameters:
    command, args, env = entry.command, entry.args, entry.env
    if os.name == "posix":  # on Windows, the SDK's job object does what the lifeline does
        env = env | {lifeline.COMMAND: json.dumps([command, *args])}
        command, args = sys.executable, ["-IS", lifeline.__file__, str(os.getpid())]
    return StdioServerParameters(command=command, args=args, env=env, cwd=entry.cwd)
