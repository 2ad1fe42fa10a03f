"""Keeps one server running for as long as it is needed, and its tools registered.

One task supervises the server, and moves it between the states of `State`. A request waits until
no attempt to reach the server is under way, and then either has a connection or fails at once.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import MCPError
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import SessionNotFoundError
from pydantic import ValidationError
from pydantic_core import to_json

from palette.files import problems
from palette.mcp.client.auth import note_missing_scopes
from palette.mcp.client.cache import OfferCache
from palette.mcp.client.caller import Listener, caller
from palette.mcp.client.connection import LOST, Connection
from palette.mcp.client.listing import Offer
from palette.mcp.client.transport import Transport
from palette.mcp.entry import Entry
from palette.runtime import MAX_CAUSE_CHARS

logger = logging.getLogger("palette")

T = TypeVar("T")

STARTING = "it is still starting"
ADVICE = "Try again later. The user can run `palette status` to see why."

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 60.0
_STEADY_SECONDS = 30  # a server that ran this long is not in a crash loop
_RESTART_WAIT_SECONDS = 10


class State(Enum):
    STARTING = auto()
    RUNNING = auto()
    IDLE = auto()
    """The server is stopped, but its offer is known. A request would start it."""
    DOWN = auto()
    NEEDS_SIGN_IN = auto()


class Unavailable(Exception):
    """A request got no answer. The message is for the model."""


@dataclass
class Settings:
    """How one server is run."""

    entry: Entry
    auth: Callable[[], Awaitable[httpx2.Auth | None]]
    sign_in: str
    """The advice to show if the server requires a sign-in."""
    listener: Listener | None = None
    idle_seconds: float | None = None
    """If set, list from the cache, start on demand, and stop the server when idle this long."""
    renew_cache: bool = False


class Upstream:
    """Starts one server, and restarts it when the connection is lost.

    Its tools stay registered while it is down, so that a restart does not change the model's
    requests.
    """

    def __init__(
        self, name: str, settings: Settings, on_offer: Callable[["Upstream"], Awaitable[None]]
    ) -> None:
        self.name, self.entry, self.offer = name, settings.entry, Offer()
        self.state = State.STARTING
        self.problem: str | None = STARTING
        self.withheld: dict[str, str] = {}
        """The reason for each withheld tool, by the tool's full name."""
        self.subscribed: set[str] = set()
        self.stderr: list[str] = []
        """The server's last lines of stderr before it failed."""
        self.settled = asyncio.Event()
        """Set whenever no connection attempt is in progress."""
        self._settings, self._on_offer = settings, on_offer
        is_cached = (settings.idle_seconds or settings.renew_cache) and not self.entry.server
        self._cache = OfferCache(self.entry) if is_cached else None
        self._connection: Connection | None = None
        self._roots: list[Any] = []
        self._wanted = asyncio.Event()
        self._open_requests, self._idle_since = 0, 0.0
        self._warned: set[str] = set()
        # The SDK shields its clean-up from anyio's cancellation only.
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._supervise(), name=f"palette-mcp-{name}")

    def stop(self) -> None:
        self._scope.cancel()

    def try_again(self) -> None:
        """Retry now if the server needs a sign-in, as the user may have signed in meanwhile."""
        if self.state is State.NEEDS_SIGN_IN and self.settled.is_set():
            self._wake()

    def renew(self) -> None:
        """Start an idle server, as its offer may have changed."""
        if self.state is State.IDLE:
            self._wake()

    def note_use(self) -> None:
        """Have the list read again if it has expired. Any thread may call this."""
        if (connection := self._connection) and connection.has_expired:
            self.task.get_loop().call_soon_threadsafe(connection.renew_if_expired)

    async def request(self, send: Callable[[Connection], Awaitable[T]], tries: int = 2) -> T:
        """Start the server if necessary, and return the result of `send(connection)`.

        Raises:
            Unavailable: The server did not answer.
            MCPError: The server answered with an error.
        """
        self._open_requests += 1
        try:
            connection, who = await self._ready(), caller.get()
            connection.renew_if_expired()
            async with connection.callers.serving(who, take_turns=connection.era == "old"):
                await connection.give_roots(self._roots)
                await connection.renew_sign_in()
                return await send(connection)
        except AuthorizationRequiredError as error:
            note_missing_scopes(error)
            connection.mark_stale()
            raise Unavailable(f"The server {self.name!r}: {self._settings.sign_in}") from None
        except LOST as error:
            connection.mark_stale()
            # A request in a session that the server has forgotten never ran, so a retry is safe.
            if isinstance(error, SessionNotFoundError) and tries > 1:
                return await self.request(send, tries - 1)
            text = "was lost during the call, which may have taken effect. It was not repeated."
            raise Unavailable(f"The server {self.name!r} {text}") from None
        except MCPError as error:
            if connection.was_unauthorized:  # the SDK's error omits the HTTP status
                raise Unavailable(f"The server {self.name!r}: {self._settings.sign_in}") from None
            if status := connection.http_error:
                raise MCPError(error.code, f"{error} ({status})", error.data) from None
            raise
        finally:
            self._open_requests, self._idle_since = self._open_requests - 1, time.monotonic()

    def describe(self, error: BaseException) -> str:
        """Return an error's message with the entry's secrets redacted."""
        error = _first(error)
        text = problems(error) if isinstance(error, ValidationError) else str(error)
        if isinstance(error, MCPError) and error.data:
            text += f": {to_json(error.data, fallback=str).decode()}"
        secrets = self.entry.secrets
        hide = secrets.hide_but_keep_sites if isinstance(error, MCPError) else secrets.hide
        return hide(text or type(error).__name__)[:MAX_CAUSE_CHARS]

    def warn(self, text: str) -> None:
        # Each retry would repeat the warning.
        if text not in self._warned and len(self._warned) < 1000:
            self._warned.add(text)
            logger.warning("MCP server %r: %s.", self.name, text.rstrip("."))

    async def _ready(self) -> Connection:
        """Wait for a healthy connection, starting the server if necessary. Raises Unavailable."""
        if (who := caller.get()) and (roots := await who.roots()) is not None:
            self._roots = roots
        if self.state is State.STARTING and self.offer.tools:  # its cached tools are still arriving
            await self.settled.wait()
        patience = None if self.state is State.IDLE else _RESTART_WAIT_SECONDS
        if self.state in (State.IDLE, State.NEEDS_SIGN_IN):
            self._wake()
        elif self.problem is None and not (self._connection and self._connection.healthy):
            self.settled.clear()  # the connection was just lost, so wait for the restart
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self.settled.wait()
        if self.problem or not (self._connection and self._connection.healthy):
            advice = self._settings.sign_in if self.state is State.NEEDS_SIGN_IN else ADVICE
            raise Unavailable(f"The server {self.name!r} is unavailable. {advice}")
        return self._connection

    def _wake(self) -> None:
        self.settled.clear()
        self._wanted.set()

    async def _supervise(self) -> None:
        """Reconnect until `stop` is called, with exponential backoff after failures."""
        pause = _FIRST_PAUSE
        with self.entry.secrets.hidden_from_library_logs(), self._scope:
            await self._list_from_cache()
            while True:
                if self.state is State.IDLE:
                    await self._wanted.wait()
                began = self._idle_since = time.monotonic()
                self._wanted.clear()
                reason = await self._run_until_idle()
                if reason is None:
                    continue
                was_running = self.state is State.RUNNING
                needs_sign_in = reason == self._settings.sign_in
                self.state = State.NEEDS_SIGN_IN if needs_sign_in else State.DOWN
                self.problem = reason
                if was_running:
                    self._warned.clear()
                    self.warn(f"it was lost, and is being restarted: {reason}")
                    self.settled.clear()
                else:
                    self.warn(reason)
                    self.settled.set()
                if time.monotonic() - began > _STEADY_SECONDS:
                    pause = _FIRST_PAUSE
                self._wanted.clear()
                with anyio.move_on_after(pause):
                    await self._wanted.wait()
                pause = min(pause * 3, _LONGEST_PAUSE)
        self.state, self.problem = State.DOWN, "it was disconnected"
        self.settled.set()

    async def _list_from_cache(self) -> None:
        """Use the cached offer. If it is stale or empty, also start the server to refresh it."""
        if self._cache and not self._settings.renew_cache and (offer := self._cache.read()):
            await self._take(offer)
            self.state = State.IDLE
            if not (self._cache.is_fresh() and (offer.tools or offer.prompts or offer.resources)):
                self._wake()

    async def _run_until_idle(self) -> str | None:
        """Return why the server ended or did not start, or None if it was stopped as idle."""

        async def stop_when_idle(seconds: float) -> None:
            while self._is_needed() or time.monotonic() < self._idle_since + seconds:
                await asyncio.sleep(min(seconds, 10) / 2)
            self.state = State.IDLE
            self._wanted.clear()
            tasks.cancel_scope.cancel()

        reason = None
        async with anyio.create_task_group() as tasks:
            if self._settings.idle_seconds:
                tasks.start_soon(stop_when_idle, self._settings.idle_seconds)
            reason = await self._connect()
            tasks.cancel_scope.cancel()
        return reason

    def _is_needed(self) -> bool:
        return bool(self._open_requests or self.subscribed or self.state is not State.RUNNING)

    async def _connect(self) -> str:
        """Try each transport and protocol that the server may speak. Return why it ended."""
        # Some older servers exit at the newer protocol's first message, and some ignore it.
        was_old = self._connection is not None and self._connection.era == "old"
        modes = ["legacy", "auto"] if was_old else ["auto", "legacy"]
        ways = [(self.entry.type, mode) for mode in modes]
        if self.entry.type != "stdio":
            ways[1:] = [("sse", "legacy")] if self.entry.may_be_sse else []
        reasons = []
        for kind, mode in ways:
            transport = Transport(self.name, self.entry, kind, self._settings.auth)
            listener = self._settings.listener
            self._connection = Connection(transport, mode, self.warn, listener, self._roots)
            try:
                await self._connection.run(self._listed, self.subscribed)
            except Exception as error:
                self.stderr = [*transport.stderr]
                if isinstance(cause := _first(error), AuthorizationRequiredError):
                    note_missing_scopes(cause)
                if transport.was_unauthorized or isinstance(cause, AuthorizationRequiredError):
                    return self._settings.sign_in
                parts = [self.describe(error), transport.failure_hint]
                reasons.append(": ".join(part for part in parts if part))
            if self._connection.era:
                break
        # If a remote server answered neither transport, the SSE fallback's error would mislead.
        has_answered = self._connection is not None and self._connection.era is not None
        return reasons[-1] if self.entry.type == "stdio" or has_answered else reasons[0]

    async def _listed(self, offer: Offer) -> None:
        if self._cache and (offer != self.offer or self.state is not State.RUNNING):
            self._cache.write(offer)
        self.state = State.RUNNING
        await self._take(offer)

    async def _take(self, offer: Offer) -> None:
        self.offer = offer
        await self._on_offer(self)
        self.problem = None
        self.settled.set()


def _first(error: BaseException) -> BaseException:
    """Return the first leaf of an exception group, or the error itself."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
