"""A server's tools as tools of the runtime."""

import asyncio

import mcp_types as types
from pydantic import ValidationError

from palette.files import problems
from palette.mcp.client.caller import caller
from palette.mcp.client.connection import Connection
from palette.mcp.client.upstream import Unavailable, Upstream
from palette.mcp.results import from_mcp
from palette.runtime import Agent, Tool, ToolCall, ToolResult, ToolRuntime, ToolSource, schema_error


def is_read_only(tool: Tool | None) -> bool:
    return bool(tool and tool.annotations and tool.annotations.get("readOnlyHint") is True)


class ServerTools:
    """Keeps the runtime's tools in step with one server's listing."""

    _upstream: Upstream

    def __init__(self, runtime: ToolRuntime, scope: Agent | None) -> None:
        self._runtime, self._scope = runtime, scope
        self.source = ToolSource(runtime, scope)

    def update(self, upstream: Upstream) -> None:
        self._upstream, self._prefix = upstream, f"mcp__{upstream.name}__"
        offered = [each for each in upstream.offer.tools if upstream.entry.offers(each.name)]
        tools = [*filter(None, map(self._tool, offered))]
        with self._runtime.batch():
            if self._scope and not self._scope.alive:
                return  # the server is about to be stopped
            taken = {tool.name for tool in tools if self.source.is_taken(tool.name)}
            self.source.update(tool for tool in tools if tool.name not in taken)
        for name in taken:
            upstream.warn(f"left out {name!r}: another tool has that name")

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
                output_schema=listed.output_schema,
                annotations=hints.model_dump(by_alias=True, exclude_none=True) or None,
                timeout=self._upstream.entry.tool_timeout_sec,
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
            # The server may have just started, and no longer say what the cache did.
            request = caller.get()
            if request and request.read_only and not is_read_only(self.source.tools.get(call.name)):
                return ToolResult.error("denied", f"{call.name!r} is no longer read-only.")
            name = call.name.removeprefix(self._prefix)
            result = await connection.client.call_tool(
                name, call.arguments, progress_callback=on_progress
            )
            return from_mcp(result, self._upstream.name)

        try:
            return await self._upstream.request(send)
        except Unavailable as error:
            return ToolResult.error("failed", str(error))
        except Exception as error:
            reason = self._upstream.describe(error)
            text = f"The server {self._upstream.name!r} gave an error: {reason}"
            return ToolResult.error("failed", text)
