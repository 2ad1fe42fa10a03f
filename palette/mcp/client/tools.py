"""Registers a server's tools in the runtime, and forwards their calls to the server."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

import mcp_types as types
from mcp import MCPError
from pydantic import ValidationError

from palette.files import problems
from palette.mcp.client.caller import caller
from palette.mcp.client.connection import Connection
from palette.mcp.client.paging import TOOLS_AT_A_TIME
from palette.mcp.client.upstream import Unavailable, Upstream
from palette.mcp.results import LinksNeeded, from_mcp
from palette.mcp_apps.mentions import value_at
from palette.runtime import (
    Agent,
    Tool,
    ToolCall,
    ToolResult,
    ToolRuntime,
    ToolSource,
    schema_error,
    tags_in,
)

_MAX_INSTRUCTIONS_CHARS = 4000


def withheld_because_of(file: Path) -> str:
    """Return the reason for withholding a server or tool that a rule in `file` may concern."""
    return f"{file} may have a rule for it, which only its client can apply"


class ServerTools:
    """Keeps the runtime's tools in step with one server's listing."""

    _upstream: Upstream

    def __init__(self, runtime: ToolRuntime, scope: Agent | None) -> None:
        self._runtime, self._scope = runtime, scope
        self.source = ToolSource(runtime, scope)

    async def update(self, upstream: Upstream) -> None:
        self._upstream, self._prefix = upstream, f"mcp__{upstream.name}__"
        said = upstream.entry.secrets.hide(upstream.offer.instructions or "")
        self._instructions = said[:_MAX_INSTRUCTIONS_CHARS]
        offered = [each for each in upstream.offer.tools if upstream.entry.offers(each.name)]
        is_first_list, withheld, tools = not self.source.tools, {}, []
        for start in range(0, len(offered), TOOLS_AT_A_TIME):
            if start:
                await asyncio.sleep(0)  # thousands of tools must not hold up the event loop
            part = []
            for listed in offered[start : start + TOOLS_AT_A_TIME]:
                if reason := self._reason_to_withhold(listed):
                    withheld[name := self._prefix + listed.name] = reason
                    upstream.warn(f"{name!r:.120} is withheld: {reason}")
                elif tool := self._tool(listed):
                    part.append(tool)
            tools += part
            if is_first_list:  # a later list replaces the one before in a single batch
                self._register(self.source.add, part)
        upstream.withheld = withheld
        if not is_first_list:
            self._register(self.source.update, tools)

    def _register(self, apply: Callable[[list[Tool]], None], tools: list[Tool]) -> None:
        with self._runtime.batch():
            if self._scope and not self._scope.alive:
                return  # the server is about to be stopped
            taken = {tool.name for tool in tools if self.source.is_taken(tool.name)}
            apply([tool for tool in tools if tool.name not in taken])
        for name in taken:
            self._upstream.warn(f"left out {name!r}: another tool has that name")

    def _reason_to_withhold(self, listed: types.Tool) -> str | None:
        if file := self._upstream.entry.client_settings.rule_on(listed.name):
            return withheld_because_of(file)
        if value_at(listed.meta, "anthropic/requiresUserInteraction"):
            return "it needs a person at each call"
        visibility = value_at(listed.meta, "ui", "visibility")
        if isinstance(visibility, list) and "model" not in visibility:
            return "it is only for a widget"
        return None

    def _tool(self, listed: types.Tool) -> Tool | None:
        hints = (listed.annotations or types.ToolAnnotations()).model_copy()
        hints.title = hints.title or listed.title
        try:
            tool = Tool(
                name=self._prefix + listed.name,
                description=listed.description or "",
                parameters=listed.input_schema,
                handler=self._call,
                group=self._upstream.name,
                group_instructions=self._instructions,
                always_visible=self._upstream.entry.always_load,
                output_schema=listed.output_schema,
                annotations=hints.model_dump(by_alias=True, exclude_none=True) or None,
                timeout=self._upstream.entry.tool_timeout_sec,
                hints=tags_in(listed.meta),
                loop=asyncio.get_running_loop(),
            )
        except ValidationError as error:
            reason = problems(error)
        else:
            if not (broken := schema_error(tool.parameters)):
                return tool
            reason = f"its schema is broken: {broken}"
        self._upstream.warn(f"left out the tool {listed.name!r:.80}: {reason}")
        return None

    async def _call(self, call: ToolCall) -> ToolResult:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            call.progress(progress, total, message)

        async def send(connection: Connection) -> ToolResult:
            # The server may have just started, and its annotations may differ from the cached ones.
            request, tool = caller.get(), self.source.tools.get(call.name)
            if request and request.read_only and not (tool and tool.is_read_only):
                return ToolResult.error("denied", f"{call.name!r} is no longer read-only.")
            name = call.name.removeprefix(self._prefix)
            meta = request.meta if request and call.parent is None else None
            try:
                result = await connection.client.call_tool(
                    name, call.arguments, progress_callback=on_progress, meta=meta
                )
            except asyncio.CancelledError:
                if time.monotonic() >= deadline:  # a timeout, not a cancellation by the user
                    connection.check_alive()
                raise
            return from_mcp(result, self._upstream.name)

        # Slightly before the runtime's timeout, to tell that timeout from other cancellations.
        deadline = time.monotonic() + 0.9 * (self._upstream.entry.tool_timeout_sec or 0)
        try:
            return await self._upstream.request(send)
        except Unavailable as error:
            return ToolResult.error("failed", str(error))
        except Exception as error:
            reason = self._upstream.describe(error)
            text = f"The server {self._upstream.name!r} gave an error: {reason}"
            if isinstance(error, MCPError) and error.code == types.URL_ELICITATION_REQUIRED:
                return LinksNeeded(error_code="failed", text=text, original=error.error)
            return ToolResult.error("failed", text)
