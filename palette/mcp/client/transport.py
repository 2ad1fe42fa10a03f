"""Opens the streams to one server: stdio, Streamable HTTP, SSE, or in this process."""

import json
import logging
import os
import re
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, TextIO

import anyio
import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from palette.mcp.client import decoding, lifeline
from palette.mcp.client.paging import Pager
from palette.mcp.entry import Entry
from palette.mcp.in_process import run_in_process

logger = logging.getLogger("palette")

MAX_EVENT_BYTES = 256 * 2**20

_MAX_LINE_CHARS = 10_000
_STDERR_WAIT_SECONDS = 1
_STRAY_LINES_LOGGED = 3
# A server behind a corporate proxy needs these variables, besides the few that the SDK passes on.
_INHERITED = (
    "SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|(REQUESTS|CURL)_CA_BUNDLE|(HTTPS?|ALL|NO)_PROXY"
)


class Transport:
    """Wraps the SDK's transport, which does not report that it has ended or why."""

    def __init__(
        self, name: str, entry: Entry, kind: str, auth: Callable[[], Awaitable[httpx2.Auth | None]]
    ) -> None:
        self.name, self._entry, self._kind, self._auth = name, entry, kind, auth
        self.was_unauthorized, self.http_error = False, ""
        self._stray_lines, self._was_ever_unauthorized = 0, False
        self._http: httpx2.AsyncClient | None = None
        self.stderr: deque[str] = deque(maxlen=20)

    @property
    def failure_hint(self) -> str:
        """The likeliest cause of a failure in the server's stderr, or its HTTP status."""
        lines = [*self.stderr]
        errors = [line for line in lines if "error" in line.partition(":")[0].lower()]
        return (errors or lines or [self.http_error])[-1][:300]

    @asynccontextmanager
    async def open(
        self, on_result: Callable[[dict[str, Any]], object], on_end: Callable[[], object]
    ) -> AsyncIterator[tuple[Any, Any]]:
        """Yield the streams for the SDK. `on_result` may repair a result before it is checked."""
        relayed, received = anyio.create_memory_object_stream[SessionMessage | Exception]()

        async def receive(item: SessionMessage | Exception) -> None:
            if result := getattr(getattr(item, "message", None), "result", None):
                pager.shorten(result)
                on_result(result)
            await relayed.send(item)

        async def relay() -> None:
            with relayed, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for each in incoming:
                    item = decoding.recover(each) if isinstance(each, ValidationError) else each
                    if item is None:
                        self._log_stray_line()
                    else:
                        await receive(item)
                on_end()

        async with AsyncExitStack() as stack:
            stack.enter_context(received)
            stack.enter_context(relayed)
            incoming, outgoing = await stack.enter_async_context(await self._transport(stack))
            pager = Pager(outgoing, receive)
            tasks = await stack.enter_async_context(anyio.create_task_group())
            stack.callback(tasks.cancel_scope.cancel)
            tasks.start_soon(relay)
            yield received, pager

    async def _transport(self, stack: AsyncExitStack) -> Any:
        entry = self._entry
        if entry.server:
            return run_in_process(entry.server)
        if self._kind == "stdio":
            errlog = await stack.enter_async_context(self._stderr())
            return stdio_client(_process(entry), errlog)
        self._http = client = httpx2.AsyncClient(
            headers=entry.headers,
            auth=await self._auth(),
            timeout=httpx2.Timeout(30, read=None),  # a tool may work in silence for long
            event_hooks={"response": [self._note_status, decoding.repair_response]},
        )
        if self._kind == "sse":
            return sse_client(
                entry.url,
                httpx_client_factory=lambda *_, **__: client,
                max_sse_event_size=MAX_EVENT_BYTES,
            )
        return streamable_http_client(
            entry.url,
            http_client=await stack.enter_async_context(client),
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )

    async def renew_auth(self) -> None:
        """The user may have signed in since the connection was made."""
        if self._http and self._was_ever_unauthorized and (auth := await self._auth()):
            self._http.auth, self._was_ever_unauthorized = auth, False

    def hide(self, data: Any) -> Any:
        """Return JSON data with the entry's secrets redacted."""
        if isinstance(data, dict):
            return {key: self.hide(value) for key, value in data.items()}
        if isinstance(data, list):
            return [*map(self.hide, data)]
        return self._entry.secrets.hide(data) if isinstance(data, str) else data

    def _log_stray_line(self) -> None:
        self._stray_lines += 1
        if self._stray_lines <= _STRAY_LINES_LOGGED:
            logger.warning(
                "MCP server %r: it printed a line that is not protocol. Only a few are logged.",
                self.name,
            )

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" or self._kind == "sse":
            # After a 401 the SDK tries the older handshake, and a newer server answers that with
            # 400. That 400 must not mask the 401.
            if response.status_code != 400:
                self.was_unauthorized = response.status_code == 401
                self._was_ever_unauthorized |= self.was_unauthorized
            self.http_error = f"HTTP {response.status_code}" if response.is_error else ""

    @asynccontextmanager
    async def _stderr(self) -> AsyncIterator[TextIO]:
        """Yield a file for the server's stderr. A thread copies its lines to the log."""
        read_end, write_end = os.pipe()
        reader = threading.Thread(
            target=self._log, args=[read_end], name="palette-stderr", daemon=True
        )
        reader.start()
        try:
            with open(write_end, "w") as errlog:
                yield errlog
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(reader.join, _STDERR_WAIT_SECONDS)

    def _log(self, descriptor: int) -> None:
        with open(descriptor, encoding="utf-8", errors="replace") as lines:
            while line := lines.readline(_MAX_LINE_CHARS):
                if line := self._entry.secrets.hide(line).strip():
                    self.stderr.append(line)
                    logger.info("%s: %s", self.name, line)


def _process(entry: Entry) -> StdioServerParameters:
    pattern = re.compile(f"{entry.client_settings.inherited}|{_INHERITED}", re.IGNORECASE)
    inherited = {name: value for name, value in os.environ.items() if pattern.fullmatch(name)}
    inherited.pop("PALETTE_TOKEN", None)
    command, args, env = entry.command, entry.args, inherited | entry.env
    if os.name == "posix":  # on Windows, the SDK's job object does what the lifeline does
        env = env | {lifeline.COMMAND: json.dumps([command, *args])}
        command, args = sys.executable, ["-IS", lifeline.__file__, str(os.getpid())]
    return StdioServerParameters(
        command=command, args=args, env=env, cwd=entry.cwd, encoding=decoding.ENCODING
    )
