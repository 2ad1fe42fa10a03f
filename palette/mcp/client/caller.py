"""Tracks which request a server is working on, to route its questions and logs to that client."""

import asyncio
from collections.abc import AsyncIterator, Collection, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, Protocol


class Caller(Protocol):
    """One request of one of the gateway's clients."""

    client: Hashable
    can_elicit: bool
    elicitation_modes: Collection[str]
    read_only: bool
    meta: Any

    async def ask(self, request: Any) -> Any:
        """Forward a server's request for input, roots or sampling to the client."""

    async def roots(self) -> list[Any] | None:
        """Return the client's roots, or None if they must not be set on a server."""

    async def log(self, message: Any) -> None: ...


class Listener(Protocol):
    """The interface through which upstream servers notify the gateway."""

    is_shared: bool
    """Whether the gateway serves several clients."""

    async def notify(self, server: str, notification: Any) -> None:
        """Forward a server's notification that belongs to no request."""

    def offer_changed(self) -> None:
        """Note that a server has listed its tools, prompts and resources again."""


caller: ContextVar[Caller | None] = ContextVar("caller", default=None)


class Callers:
    """The requests in progress at one server.

    In the older protocol, a server's question does not say which request it belongs to. Clients
    that can answer questions therefore use such a server one at a time. If it is still unclear
    which client a question is for, no client is asked.
    """

    def __init__(self) -> None:
        self._active: list[Caller] = []
        self._away: list[Caller] = []
        self._one_left = asyncio.Event()

    @asynccontextmanager
    async def serving(self, who: Caller | None, take_turns: bool) -> AsyncIterator[None]:
        if who is None:
            yield
            return
        while take_turns and who.can_elicit and self._is_another_clients_turn(who):
            await self._one_left.wait()
        self._active.append(who)
        try:
            yield
        finally:
            self._active.remove(who)
            self._one_left.set()
            self._one_left = asyncio.Event()

    @contextmanager
    def away(self, who: Caller) -> Iterator[None]:
        """Exclude `who` from `current` while its question is open.

        A server of the newer protocol does no work for that request meanwhile.
        """
        self._away.append(who)
        try:
            yield
        finally:
            self._away.remove(who)

    def current(self) -> Caller | None:
        """Return the request that a server's question or log belongs to, if that is certain."""
        if who := caller.get():  # in the newer protocol, a question comes in the request's task
            return who
        present = [each for each in self._active if each not in self._away]
        return present[-1] if len({each.client for each in present}) == 1 else None

    def _is_another_clients_turn(self, who: Caller) -> bool:
        return any(each.can_elicit and each.client != who.client for each in self._active)
