"""A client's call of a tool: which may run, who approves it, and how its result is worded."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

import mcp_types as types
from mcp import MCPError
from pydantic_core import to_json

from palette.manager import TOOL_SEARCH, Palette
from palette.mcp.client.servers import Servers
from palette.mcp.client.tools import is_read_only
from palette.mcp.client.upstream import STARTING
from palette.mcp.server.growth import Growth
from palette.mcp.server.menu import TOOL_READ, Menu
from palette.mcp.server.requests import Request
from palette.runtime import Agent, Pending, ToolResult
from palette.session import TOOL_CALL, SearchReply, Session

_MAX_NAMES_CHARS = 1500
_MAX_INSTRUCTIONS_CHARS = 4000
_SIGN_IN_SECONDS = 3


class Calls:
    def __init__(
        self, palette: Palette, servers: Servers, menu: Menu, growth: Growth | None
    ) -> None:
        self._runtime, self._servers = palette.runtime, servers
        self._menu, self._growth = menu, growth

    async def run(self, request: Request, called: str, sent: Any) -> ToolResult:
        request.read_only = called == TOOL_READ
        via = TOOL_CALL if request.read_only else self._menu.full_name(called)
        with self._agent() as agent:
            session = self._menu.session(agent)
            name, _ = session.resolve(via, sent)
            tool = self._runtime.get(name, agent)
            if name == TOOL_SEARCH or not tool:
                await self._retry_sign_ins()
                tool = self._runtime.get(name, agent)
            if request.read_only and name != TOOL_CALL and not is_read_only(tool):
                text = f"{name!r:.260} is no tool that is marked read-only. Use {TOOL_CALL}."
                return ToolResult.error("denied", text)
            if (
                via == TOOL_CALL
                and tool
                and self._growth
                and await self._growth.is_listed(request, tool)
            ):
                listed = self._menu.listed_name(tool)
                text = f"Your list has this tool as {listed}. Call that directly."
                return ToolResult.error("denied", text)
            result = await self._call(request, session, via, sent)
            if result.error_code == "unknown_tool":
                text = f"{result.text} Find the exact name with {TOOL_SEARCH}."
                text = "\n".join([text, *self._absent()])
                if via != TOOL_CALL:
                    raise MCPError(types.INVALID_PARAMS, text)
                return ToolResult.error("unknown_tool", text)
            if isinstance(result, SearchReply):
                return ToolResult(
                    text="\n".join([result.text, *self._notes(result), *self._absent()])
                )
            return result

    @contextmanager
    def _agent(self) -> Iterator[Agent]:
        """Under a fixed list, no call leaves anything behind for the next."""
        if self._growth:
            yield self._growth.agent
        else:
            with self._runtime.agents.create(
                f"call-{uuid4().hex}", setup=self._menu.equip
            ) as agent:
                yield agent

    async def _call(self, request: Request, session: Session, name: str, sent: Any) -> ToolResult:
        loop = asyncio.get_running_loop()
        reports: set[Future[None]] = set()

        def on_progress(done: float, total: float | None, message: str | None) -> None:
            report = request.context.session.report_progress(done, total, message)
            reports.add(sending := asyncio.run_coroutine_threadsafe(report, loop))
            sending.add_done_callback(reports.discard)

        result = await session.call(name, sent, on_progress=on_progress)
        if pending := result.pending:
            if refusal := await _refusal(request, pending):
                return ToolResult.error("denied", f"{result.text} {refusal}")
            result = await session.call(name, sent, pending.id, pending, on_progress)
        await asyncio.gather(*map(asyncio.wrap_future, [*reports]), return_exceptions=True)
        return result

    async def _retry_sign_ins(self) -> None:
        if waiting := [each for each in self._servers.upstreams.values() if each.needs_sign_in]:
            for upstream in waiting:
                upstream.try_again()
            await self._servers.wait(_SIGN_IN_SECONDS)

    def _notes(self, reply: SearchReply) -> list[str]:
        tools, lines = reply.tools, []
        if self._growth:
            lines += self._growth.schemas(tools)
        lines += [
            f"In your list, {tool.name} is {listed}."
            for tool in tools
            if (listed := self._menu.short_name(tool))
        ]
        if names := [tool.name for tool in tools if is_read_only(tool) and not tool.exempt]:
            advice = "" if self._growth else f", so use {TOOL_READ}"
            lines.append(f"Read-only{advice}: {', '.join(names)}.")
        for group in dict.fromkeys(tool.group or "" for tool in tools):
            if (upstream := self._servers.upstreams.get(group)) and upstream.offer.instructions:
                said = upstream.entry.secrets.hide(upstream.offer.instructions)
                lines.append(f"The server {group} says:\n{said[:_MAX_INSTRUCTIONS_CHARS]}")
        return lines

    def _absent(self) -> list[str]:
        problems, upstreams = self._servers.problems, self._servers.upstreams
        locked = [name for name in problems if name in upstreams and upstreams[name].needs_sign_in]
        starting = [name for name in problems if problems[name] == STARTING]
        down = [name for name in problems if name not in (*locked, *starting)]
        lines = [f"The server {name}: {problems[name]}" for name in locked[:20]]
        for names, state in ((starting, "still starting"), (down, "not running at present")):
            if names:
                lines.append(f"These servers are {state}: {', '.join(names)[:_MAX_NAMES_CHARS]}.")
        return lines


async def _refusal(request: Request, pending: Pending) -> str | None:
    """Ask the client's user, and return why the call is not approved, if it is not."""
    if not request.can_elicit:
        return "This client cannot ask its user."
    message = f"{pending.reason}\n\nRun {pending.name} with {to_json(pending.arguments).decode()}?"
    form = types.ElicitRequestFormParams(
        message=message, requested_schema={"type": "object", "properties": {}}
    )
    try:
        answer = await request.ask(types.ElicitRequest(params=form))
    except MCPError:
        return "The client failed to ask its user."
    return None if answer.action == "accept" else "The user did not approve it."
