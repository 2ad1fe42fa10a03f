"""One connection to a server, from its start until it is lost."""

import asyncio
import math
import time
import warnings
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from typing import Any, Literal, NoReturn

import anyio
import mcp_types as types
from mcp import Client, MCPError
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPDeprecationWarning, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from palette.mcp.client.caller import Callers, Listener
from palette.mcp.client.listing import Offer, read_offer, repair_page
from palette.mcp.client.transport import Transport
from palette.mcp.results import WRAPPED, repair_result

LOST = (ConnectionClosedError, SessionNotFoundError)

MAX_START_SECONDS = 300

_PATIENCE_SECONDS = 8
_RELISTEN_SECONDS = 1
_BURST_SECONDS = 0.05  # servers send one notification per change, so wait for the rest
_ROOTS_SECONDS = 0.15  # no message confirms that a server has applied new roots
_MAX_LIST_ATTEMPTS = 3
"""How often to read a list that keeps changing while it is being read."""
_CHANGES = (
    types.ToolListChangedNotification,
    types.PromptListChangedNotification,
    types.ResourceListChangedNotification,
)
_PASSED_ON = (types.ResourceUpdatedNotification, types.ElicitCompleteNotification)

# Roots and logs are deprecated, but clients and servers use them, and a gateway must pass them on.
warnings.filterwarnings("ignore", category=MCPDeprecationWarning, module=r"palette\.")


class Connection:
    """One session with a server, which keeps the server's listing up to date.

    With a `listener`, it also reads prompts and resources, and passes on the server's questions.
    """

    def __init__(
        self,
        transport: Transport,
        mode: str,
        warn: Callable[[str], None],
        listener: Listener | None,
        roots: list[Any],
    ) -> None:
        self.era: Literal["old", "new"] | None = None
        """The protocol that the server speaks, or None until it has answered."""
        self.healthy = False
        """Whether the server answered its last listing, and nothing has gone wrong since."""
        self.callers = Callers()
        self._warn, self._listener, self._transport = warn, listener, transport
        self._stale, self._expires = asyncio.Event(), math.inf
        self._roots, self._roots_read, self._roots_read_at = roots, asyncio.Event(), 0.0
        self._subscribed: set[str] = set()
        callbacks: dict[str, Any] = {}
        if listener:
            callbacks = {"elicitation_callback": self._elicit, "log_level": "debug"}
            if not listener.is_shared:
                callbacks["list_roots_callback"] = self._list_roots
        self.client = Client(
            transport.open(self._repair, self.mark_stale),
            mode=mode,
            message_handler=self._on_message,
            validate_tool_results=False,
            cache=None,
            **callbacks,
        )

    async def run(
        self, on_offer: Callable[[Offer], Awaitable[None]], subscribed: set[str]
    ) -> NoReturn:
        """Connect, and pass each new listing to `on_offer`. Raises when the connection is lost."""
        with anyio.fail_after(MAX_START_SECONDS) as start:
            async with self.client as client, anyio.create_task_group() as self._tasks:
                self.era = "new" if client.protocol_version in MODERN_PROTOCOL_VERSIONS else "old"
                if self.era == "new" and (changes := self._announced_changes()):
                    self._tasks.start_soon(self._listen, changes)
                for uri in [*subscribed]:  # restore the subscriptions of an earlier connection
                    with suppress(MCPError):
                        await self.subscribe(uri)
                while True:
                    try:
                        offer = await self._list()
                    except MCPError as error:
                        if not self.healthy or isinstance(error, LOST):
                            raise
                        self._warn(f"its last list stays, as it gave no new one: {error}")
                    else:
                        self.healthy, start.deadline = True, math.inf
                        if offer.ttl_ms:
                            self._expires = time.monotonic() + max(offer.ttl_ms / 1000, 1)
                        await on_offer(offer)
                    await self._stale.wait()
                    await asyncio.sleep(_BURST_SECONDS)
        raise AssertionError("only an exception ends the loop")

    @property
    def was_unauthorized(self) -> bool:
        return self._transport.was_unauthorized

    @property
    def http_error(self) -> str:
        """The HTTP status of the last request if it failed. The SDK's error omits the status."""
        return self._transport.http_error

    def mark_stale(self) -> None:
        """Schedule a new listing, which also shows whether the server is still alive."""
        self.healthy = False
        self._stale.set()

    @property
    def has_expired(self) -> bool:
        """Whether the listing is older than its `ttlMs`."""
        return time.monotonic() > self._expires

    def renew_if_expired(self) -> None:
        """Schedule a new listing. The protocol wants that when a list is used, and no polling."""
        if self.has_expired:
            self._expires = math.inf
            self._stale.set()

    def check_alive(self) -> None:
        """End the connection unless the server answers soon. Call this after a call timed out."""

        async def check() -> None:
            with anyio.move_on_after(_PATIENCE_SECONDS) as waiting, suppress(MCPError):
                await self.client.list_tools()
            if waiting.cancelled_caught:
                raise TimeoutError("it has stopped answering")

        with suppress(RuntimeError):  # the connection has already ended
            self._tasks.start_soon(check)

    async def renew_sign_in(self) -> None:
        await self._transport.renew_auth()

    async def give_roots(self, roots: list[Any]) -> None:
        """Set the roots. Notify an older server of a change, and give it time to read them."""
        has_changed, self._roots = roots != self._roots, roots
        if has_changed and self._roots_read_at:
            self._roots_read.clear()
            await self.client.session.send_roots_list_changed()
            with anyio.move_on_after(1):
                await self._roots_read.wait()
        if roots:
            await asyncio.sleep(self._roots_read_at + _ROOTS_SECONDS - time.monotonic())

    async def subscribe(self, uri: str) -> None:
        if uri not in self._subscribed:
            if self.era == "old":
                await self.client.session.subscribe_resource(uri)
            else:
                self._tasks.start_soon(self._listen, {"resource_subscriptions": [uri]})
            self._subscribed.add(uri)

    async def _list(self) -> Offer:
        # A change between two pages can make the listing skip a tool, so the list is read again.
        for _ in range(_MAX_LIST_ATTEMPTS if self.healthy else 1):
            self._stale.clear()
            offer = await read_offer(self.client, self._warn, whole=bool(self._listener))
            if not self._stale.is_set():
                break
        return offer

    def _announced_changes(self) -> dict[str, Any]:
        kinds = ("tools", "prompts", "resources") if self._listener else ("tools",)
        offered = {kind: getattr(self.client.server_capabilities, kind) for kind in kinds}
        return {
            f"{k}_list_changed": True for k, each in offered.items() if each and each.list_changed
        }

    async def _listen(self, wanted: dict[str, Any]) -> None:
        while True:
            try:
                async with self.client.listen(**wanted) as changes:
                    self._stale.set()  # changes from before the subscription are not replayed
                    async for _ in changes:
                        pass  # `_on_message` gets them too
            except (SubscriptionLost, *LOST):
                self._stale.set()  # the next listing shows whether the server itself was lost
            except MCPError as error:
                self._warn(f"it will not report changes to its lists or resources: {error}")
                return
            await asyncio.sleep(_RELISTEN_SECONDS)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, _CHANGES):
            self._stale.set()
        elif isinstance(message, types.LoggingMessageNotification):
            message.params.data = self._transport.hide(message.params.data)
            if who := self.callers.current():
                await who.log(message.params)
            elif self._listener:
                await self._listener.notify(self._transport.name, message)
        elif self._listener and isinstance(message, _PASSED_ON):
            await self._listener.notify(self._transport.name, message)

    async def _elicit(self, _: object, params: Any) -> Any:
        who = self.callers.current()
        if who is None or not who.can_elicit:
            return types.ElicitResult(action="cancel")
        if params.mode not in who.elicitation_modes:
            return types.ElicitResult(action="decline")
        with self.callers.away(who) if self.era == "new" else nullcontext():
            return await who.ask(types.ElicitRequest(params=params))

    async def _list_roots(self, _: object) -> types.ListRootsResult:
        if self.era != "new":
            self._roots_read_at = time.monotonic()
            self._roots_read.set()
        return types.ListRootsResult(roots=self._roots)

    def _repair(self, result: dict[str, Any]) -> None:
        """Repair a result that the SDK would refuse, though its meaning is clear."""
        if "structuredContent" in result or "content" in result:
            if self.era == "old" and result.get("structuredContent") == []:  # PHP's empty object
                del result["structuredContent"]
            if self.era == "old" and not isinstance(result.get("structuredContent", {}), dict):
                result["structuredContent"] = {WRAPPED: result["structuredContent"]}
            repair_result(result)
        elif self.era and isinstance(result.get("tools"), list):
            repair_page(result, self.client.protocol_version, self._warn)
