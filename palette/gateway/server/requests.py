"""Runs a client's request, during which the gateway may have to ask that client for input.

In the older protocol, the gateway sends the client a request of its own. In the newer protocol, the
gateway answers that input is required. The request's task then stays suspended here until the
client repeats the request with that input.
"""

import asyncio
import json
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Hashable
from dataclasses import dataclass, field
from secrets import token_urlsafe
from typing import Any, get_args

import mcp_types as types
from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from palette.mcp.client.caller import caller
from palette.mcp.results import end_to_end

Context = ServerRequestContext[Any, Any]

MAX_WAITING = 1000
_ANSWER_SECONDS = 600
_LEVELS = get_args(types.LoggingLevel)
_RESULTS: dict[str, Any] = {
    "elicitation/create": types.ElicitResult,
    "roots/list": types.ListRootsResult,
}


@dataclass(eq=False)
class Peer:
    """The state of one client. Over HTTP in the newer protocol, each request gets a new `Peer`."""

    session: Any
    is_alone: bool
    """Whether this is the gateway's only client, as on stdio."""
    log_level: str = "debug"
    roots: list[Any] | None = None
    subscribed: set[str] = field(default_factory=set)
    elicitations: deque[str] = field(default_factory=lambda: deque(maxlen=100))
    """The ids of the URL elicitations that were sent to this client."""

    async def log(self, session: Any, message: Any, request_id: Any = None) -> None:
        if _LEVELS.index(message.level) >= _LEVELS.index(self.log_level):
            await session.send_log_message(message.level, message.data, message.logger, request_id)


class Request:
    """One request from a client. It is the `Caller` that the upstream servers see."""

    def __init__(self, context: Context, peer: Peer) -> None:
        self.context, self._peer = context, peer
        self.client: Hashable = peer
        self.is_modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
        self._offers = context.session.client_capabilities or types.ClientCapabilities()
        self.elicitation_modes = _modes(self._offers.elicitation)
        self.can_elicit = bool(self.elicitation_modes)
        self.meta = end_to_end(context.meta)
        self.read_only = False
        self.questions: asyncio.Queue[tuple[Any, asyncio.Future[Any]]] = asyncio.Queue()

    async def ask(self, request: Any) -> Any:
        if id := getattr(request.params, "elicitation_id", None):
            self._peer.elicitations.append(id)
        if self.is_modern:
            answer: asyncio.Future[Any] = asyncio.Future()
            self.questions.put_nowait((request, answer))
            return await answer
        metadata = ServerMessageMetadata(related_request_id=self.context.request_id)
        return await self.context.session.send_request(
            request, _RESULTS[request.method], metadata=metadata
        )

    async def roots(self) -> list[Any] | None:
        # Over HTTP many clients share each server, so no client may set a server's roots.
        if self._peer.is_alone and self._offers.roots is not None and self._peer.roots is None:
            try:
                self._peer.roots = (await self.ask(types.ListRootsRequest())).roots
            except MCPError:
                self._peer.roots = []
        return self._peer.roots

    async def log(self, message: Any) -> None:
        await self._peer.log(self.context.session, message, self.context.request_id)


def _modes(offered: types.ElicitationCapability | None) -> Collection[str]:
    if offered is None:
        return []
    return [mode for mode in ("form", "url") if getattr(offered, mode) is not None] or ["form"]


@dataclass
class _Work:
    """A request's task, with the question on which it is suspended."""

    request: Request
    task: asyncio.Task[Any]
    subject: str
    """The request's method and parameters. A request that resumes the work must have the same."""
    question: Any = None
    answer: asyncio.Future[Any] | None = None
    expiry: asyncio.TimerHandle | None = None


class Requests:
    """Runs requests, and keeps those that wait for their client's input."""

    def __init__(self) -> None:
        self._waiting: dict[str, _Work] = {}

    async def handle(
        self, context: Context, params: Any, peer: Peer, do: Callable[[Request], Awaitable[Any]]
    ) -> Any:
        """Return the result of `do`, or an `InputRequiredResult` if it awaits client input."""

        async def run() -> Any:
            caller.set(request)
            return await do(request)

        request = Request(context, peer)
        asked = params.model_dump(mode="json", include={"name", "uri", "arguments"})
        subject = json.dumps([context.method, asked], sort_keys=True)
        if token := getattr(params, "request_state", None):
            work = self._resume(token, subject, (params.input_responses or {}).get("input"))
            work.request.context = context
        else:
            work = _Work(request, asyncio.create_task(run()), subject)
        question = asyncio.ensure_future(work.request.questions.get())
        try:
            await asyncio.wait([work.task, question], return_when="FIRST_COMPLETED")
        except asyncio.CancelledError:
            work.task.cancel()
            raise
        finally:
            question.cancel()
        if work.task.done():
            return work.task.result()
        work.question, work.answer = question.result()
        return types.InputRequiredResult(
            input_requests={"input": work.question}, request_state=self._suspend(work)
        )

    def close(self) -> None:
        for token in [*self._waiting]:
            self._drop(token)

    def _suspend(self, work: _Work) -> str:
        if len(self._waiting) >= MAX_WAITING:
            self._drop(next(iter(self._waiting)))
        token = token_urlsafe(24)
        self._waiting[token] = work
        work.expiry = asyncio.get_running_loop().call_later(_ANSWER_SECONDS, self._drop, token)
        return token

    def _drop(self, token: str) -> None:
        if work := self._waiting.pop(token, None):
            work.task.cancel()

    def _resume(self, token: str, subject: str, given: Any) -> _Work:
        if (work := self._waiting.get(token)) is None or work.subject != subject:
            text = "This requestState is used up, expired, or for another request. Start again."
            raise MCPError(types.INVALID_PARAMS, text)
        del self._waiting[token]
        if work.expiry:
            work.expiry.cancel()
        if work.answer and not work.answer.done():
            if isinstance(given, _RESULTS[work.question.method]):
                work.answer.set_result(given)
            else:
                work.request.questions.put_nowait((work.question, work.answer))  # ask again
        return work
