"""Handles a client's tool call: checks that it may run, gets approval, and builds the result."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from pydantic_core import to_json

from palette.gateway.server.growing_list import GrowingList
from palette.gateway.server.requests import Request
from palette.gateway.server.tool_list import TOOL_READ, ToolList
from palette.manager import TOOL_SEARCH, Palette
from palette.mcp.client.servers import Servers
from palette.mcp.client.upstream import State
from palette.mcp.results import LinksNeeded
from palette.runtime import Agent, Pending, ToolResult, new_run_id, split_name
from palette.session import TOOL_CALL, Call, ResolvedCall, SearchWithTools, Session, conversation_of

_SIGN_IN_SECONDS = 3
_START_SECONDS = 60
# The form needs a field, because Codex in full-access mode accepts an empty form automatically.
_APPROVAL = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run it"}},
    "required": ["approve"],
}


class Calls:
    """Answers `tools/call`."""

    def __init__(
        self,
        palette: Palette,
        servers: Servers,
        tool_list: ToolList,
        growing_list: GrowingList | None,
    ) -> None:
        self._palette, self._runtime, self._servers = palette, palette.runtime, servers
        self._tool_list, self._growing_list = tool_list, growing_list

    async def run(self, request: Request, called: str, sent: Any) -> ToolResult:
        """Run the tool that the client `called`, with the arguments that it `sent`.

        Raises:
            MCPError: The client called a tool that is not in its list and does not exist.
        """
        request.read_only = called == TOOL_READ
        via = TOOL_CALL if request.read_only else self._tool_list.full_name(called)
        with self._agent() as agent:
            session = self._tool_list.session(agent)
            call = conversation_of(session).resolve_call(Call(None, via, sent))
            if call.name == TOOL_SEARCH or not conversation_of(session).tool_of(call):
                await self._renew(call.name)
                call = conversation_of(session).resolve_call(
                    call.sent
                )  # a server may have added the tool
            name, tool = call.name, self._runtime.get(call.name, agent)
            withheld = None if tool else self._why_withheld(name)
            may_write = name != TOOL_CALL and not (tool and tool.is_read_only)
            if request.read_only and may_write and not withheld:
                text = f"{name!r:.260} is not marked read-only. Use {TOOL_CALL}."
                return ToolResult.error("denied", text)
            growing = self._growing_list
            if via == TOOL_CALL and tool and growing and await growing.is_listed(tool):
                listed = self._tool_list.listed_name(tool)
                text = f"Your list has this tool as {listed}. Call that directly."
                return ToolResult.error("denied", text)
            result = await self._call(request, session, call)
            if result.error_code == "unknown_tool":
                text = (
                    withheld
                    or f"{result.text} Find the exact name with {self._palette.config.search_name}."
                )
                text = "\n".join([text, *self._servers.outages()])
                if via != TOOL_CALL:
                    raise MCPError(types.INVALID_PARAMS, text)
                return ToolResult.error("unknown_tool", text)
            can_open_links = "url" in request.elicitation_modes and not request.is_modern
            if isinstance(result, LinksNeeded) and can_open_links:
                raise MCPError(result.original.code, result.original.message, result.original.data)
            if isinstance(result, SearchWithTools):
                return ToolResult(text="\n".join([result.text, *self._notes(result)]))
            return result

    @contextmanager
    def _agent(self) -> Iterator[Agent]:
        """Yield the agent for one call. With a fixed list each call gets a new, isolated agent."""
        if self._growing_list:
            yield self._growing_list.agent
        else:
            with self._runtime.agents.create(
                new_run_id("gateway"), setup=self._tool_list.deny_unusable
            ) as agent:
                yield agent

    async def _call(self, request: Request, session: Session, call: ResolvedCall) -> ToolResult:
        """Run the call, forward its progress, and ask the user if it needs approval."""
        loop = asyncio.get_running_loop()
        reports: set[Future[None]] = set()

        def on_progress(done: float, total: float | None, message: str | None) -> None:
            report = request.context.session.report_progress(done, total, message)
            sending = asyncio.run_coroutine_threadsafe(report, loop)
            reports.add(sending)
            sending.add_done_callback(reports.discard)

        result = await conversation_of(session).run(call, on_progress=on_progress)
        if pending := result.pending:
            if refusal := await _refusal(request, pending):
                return ToolResult.error("denied", f"{result.text} {refusal}")
            result = await conversation_of(session).run(call, pending, on_progress)
        await asyncio.gather(*map(asyncio.wrap_future, [*reports]), return_exceptions=True)
        return result

    async def _renew(self, name: str) -> None:
        """Refresh the servers that may have gained the tool `name`, or that need a sign-in."""
        upstreams = self._servers.upstreams.values()
        is_known = name in self._servers.withheld
        meant = [u for u in upstreams if name.startswith(f"mcp__{u.name}__") and not is_known]
        locked = [each for each in upstreams if each.state is State.NEEDS_SIGN_IN]
        for upstream in meant:
            upstream.renew()
        for upstream in locked:
            upstream.try_again()
        for waited_for, seconds in ((meant, _START_SECONDS), (locked, _SIGN_IN_SECONDS)):
            with anyio.move_on_after(seconds):
                for upstream in waited_for:
                    if upstream.state is not State.STARTING:
                        await upstream.settled.wait()

    def _why_withheld(self, name: str) -> str | None:
        withheld = self._servers.withheld
        reason = withheld.get(name) or withheld.get(split_name(name)[0] or "")
        return reason and f"{name!r:.260} is withheld: {reason}. Tell the user."

    def _notes(self, reply: SearchWithTools) -> list[str]:
        """Return the lines that the gateway adds to a search's result."""
        tools, lines = reply.tools, []
        if self._growing_list:
            lines += self._growing_list.schemas(tools)
        lines += [
            f"In your list, {tool.name} is {listed}."
            for tool in tools
            if (listed := self._tool_list.short_name(tool))
        ]
        if names := [tool.name for tool in tools if tool.is_read_only and not tool.exempt]:
            advice = "" if self._growing_list else f", so use {TOOL_READ}"
            lines.append(f"Read-only{advice}: {', '.join(names)}.")
        return lines


async def _refusal(request: Request, pending: Pending) -> str | None:
    """Ask the client's user for approval. Return the reason if it is refused, or else None."""
    if "form" not in request.elicitation_modes:
        return "This client cannot ask its user."
    message = f"{pending.reason}\n\nRun {pending.name} with {to_json(pending.arguments).decode()}?"
    form = types.ElicitRequestFormParams(message=message, requested_schema=_APPROVAL)
    try:
        answer = await request.ask(types.ElicitRequest(params=form))
    except MCPError:
        return "The client failed to ask its user."
    is_approved = answer.action == "accept" and (answer.content or {}).get("approve") is True
    return None if is_approved else "The user did not approve it."
