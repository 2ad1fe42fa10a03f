"""Starts all the servers of one config concurrently, and stops them together."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
import httpx2

from palette.mcp.client.auth import Auth, as_httpx_auth, login_command, stored_sign_in
from palette.mcp.client.caller import Listener
from palette.mcp.client.tools import ServerTools, withheld_because_of
from palette.mcp.client.upstream import ADVICE, STARTING, Settings, State, Upstream
from palette.mcp.config import McpConfig, Withheld, read_servers
from palette.mcp.entry import Entry
from palette.runtime import Agent, ToolRuntime

logger = logging.getLogger("palette")

_MAX_NAMES_CHARS = 1500


class Servers:
    """The state of the connected servers. `connect` yields it."""

    def __init__(
        self, servers: Mapping[str, Upstream | str], rule_files: Mapping[str, Path], advice: str
    ) -> None:
        self._servers, self._rule_files, self._advice = servers, rule_files, advice
        self.upstreams = {n: each for n, each in servers.items() if isinstance(each, Upstream)}

    @property
    def names(self) -> list[str]:
        """The names of the enabled servers."""
        return [*self._servers]

    @property
    def problems(self) -> dict[str, str]:
        """The reason, by server name, for each server that cannot be called at present."""
        reasons = {n: s if isinstance(s, str) else s.problem for n, s in self._servers.items()}
        return {name: reason for name, reason in reasons.items() if reason}

    @property
    def withheld(self) -> dict[str, str]:
        """The reason for each withheld server, and for each withheld tool by its full name."""
        reasons = {name: withheld_because_of(file) for name, file in self._rule_files.items()}
        for upstream in self.upstreams.values():
            reasons |= upstream.withheld
        return reasons

    def outages(self, may_name: Callable[[str], bool] = lambda server: True) -> list[str]:
        """Return sentences that tell a model which servers it cannot call at present."""
        problems = {name: reason for name, reason in self.problems.items() if may_name(name)}
        states = {name: upstream.state for name, upstream in self.upstreams.items()}
        locked = [name for name in problems if states.get(name) is State.NEEDS_SIGN_IN]
        starting = [name for name in problems if problems[name] == STARTING]
        down = [name for name in problems if name not in (*locked, *starting)]
        lines = [f"The server {name}: {problems[name]}" for name in locked[:20]]
        for names, state in ((starting, "still starting"), (down, "not running at present")):
            if names:
                lines.append(f"These servers are {state}: {', '.join(names)[:_MAX_NAMES_CHARS]}.")
        return [*lines, self._advice] if starting or down else lines

    async def wait(self, seconds: float) -> None:
        """Wait at most this long for the servers that are starting, and log any that still are."""
        with anyio.move_on_after(seconds):
            for upstream in self.upstreams.values():
                while not upstream.settled.is_set():  # a stale cache sets `settled` only briefly
                    await upstream.settled.wait()
        for name, reason in self.problems.items():
            if reason == STARTING:
                logger.warning("MCP server %r: %s after %g s.", name, reason, seconds)


def connect(
    runtime: ToolRuntime,
    mcp_config: McpConfig,
    *,
    wait: float = 30,
    scope: Agent | str | None = None,
    auth: Mapping[str, Auth] | None = None,
) -> AbstractAsyncContextManager[Servers]:
    """Register the servers' tools as `mcp__<server>__<tool>`, for the length of an `async with`.

    A server that fails is logged and retried.

    Args:
        runtime: The runtime.
        mcp_config: An MCP client's config file, or its content. In the content, an entry may also
            be a server object of the MCP SDK or of FastMCP, which runs in this process.
        wait: How many seconds to wait for the servers. Slower ones join later.
        scope: The agent whose scope gets the tools. The servers stop when it is disposed.
        auth: Credentials for remote servers, by server name: an `httpx2.Auth`, or a sync or async
            function that returns the headers for each request. Without `scope`, the other servers
            use the sign-ins that `palette login` has stored.

    Returns:
        A context manager that yields an object with `names`, `problems`, `withheld` and
        `wait(seconds)`.

    Raises:
        ValueError: On entering, if the whole config is invalid, or `auth` names an unknown server.
    """
    return open_servers(runtime, mcp_config, wait=wait, scope=scope, auth=auth)


@asynccontextmanager
async def open_servers(
    runtime: ToolRuntime,
    mcp_config: McpConfig,
    *,
    wait: float = 0,
    scope: Agent | str | None = None,
    auth: Mapping[str, Auth] | None = None,
    listener: Listener | None = None,
    idle_seconds: float | None = None,
    renew_cache: bool = False,
    entries: Mapping[str, Entry | Withheld | str] | None = None,
    kept_tools: Mapping[str, ServerTools] = {},
) -> AsyncIterator[Servers]:
    """Implement `connect`, with extra options for the gateway and the command line.

    The gateway passes a `listener`, and `idle_seconds` if it is lazy. A caller that has already
    read the config passes its `entries`. One that keeps a server's tools registered across
    restarts passes `kept_tools`, and disposes them itself.
    """
    owner = None if scope is None else runtime.agents.require(scope)
    if entries is None:
        entries = read_servers(mcp_config)
    auth = auth or {}
    if unknown := [name for name in auth if name not in entries]:
        raise ValueError(f"auth names {unknown[0]!r}, but the servers are: {', '.join(entries)}.")

    if local := [n for n, e in entries.items() if n in auth and isinstance(e, Entry) and e.server]:
        raise ValueError(
            f"auth is for a server with a url, and {local[0]!r} is an object. Make one for each "
            "tenant, with that tenant's credentials in its HTTP client."
        )

    async def auth_for(name: str, entry: Entry) -> httpx2.Auth | None:
        if name in auth:
            return as_httpx_auth(auth[name])
        # A tenant must never get the local user's sign-in.
        return None if owner else await stored_sign_in(entry)

    async def offered(tools: ServerTools, upstream: Upstream) -> None:
        await tools.update(upstream)
        if listener:
            listener.offer_changed()

    def on_search(may_name: Callable[[str], bool]) -> list[str]:
        for upstream in servers.upstreams.values():
            upstream.note_use()
        return servers.outages(may_name)

    def on_disposed(_: object, agent: Agent) -> None:
        if agent is owner:
            for upstream in servers.upstreams.values():
                loop.call_soon_threadsafe(upstream.stop)

    loop, started = asyncio.get_running_loop(), dict[str, Upstream | str]()
    with ExitStack() as undo:
        for name, entry in entries.items():
            if isinstance(entry, Withheld):
                logger.warning(
                    "MCP server %r is withheld: %s.", name, withheld_because_of(entry.file)
                )
                continue
            if isinstance(entry, str):
                started[name] = entry
                logger.warning("MCP server %r: %s.", name, entry.rstrip("."))
                continue
            command = login_command(name, mcp_config)
            advice = f"It needs a sign-in (HTTP 401). The user must run: {command}"
            if owner or name in auth or entry.has_own_token:
                advice = "It refused the credentials (HTTP 401). Renew them in `headers` or `auth`."
            settings = Settings(
                entry, partial(auth_for, name, entry), advice, listener, idle_seconds, renew_cache
            )
            if (tools := kept_tools.get(name)) is None:
                undo.enter_context((tools := ServerTools(runtime, owner)).source)
            started[name] = Upstream(name, settings, partial(offered, tools))
        rule_files = {n: e.file for n, e in entries.items() if isinstance(e, Withheld)}
        # Only the gateway has a listener, and only its user has `palette status`.
        servers = Servers(started, rule_files, ADVICE if listener else "Try again later.")
        undo.enter_context(runtime.report_outages(on_search, owner))
        if owner:
            undo.enter_context(runtime.signals.agent_disposed.connected_to(on_disposed))
        try:
            if wait:
                await servers.wait(wait)
            yield servers
        finally:
            for upstream in servers.upstreams.values():
                upstream.stop()
            with anyio.CancelScope(shield=True):
                await asyncio.shield(asyncio.gather(*(u.task for u in servers.upstreams.values())))
