"""Keeps one server running, and its tools registered."""

import asyncio
import logging
import time
from contextlib import suppress

import anyio
import mcp_types as types
from mcp.shared.exceptions import SessionNotFoundError
from pydantic import ValidationError

from palette.files import problems
from palette.mcp.entry import Entry
from palette.mcp.results import from_mcp
from palette.mcp.session import LOST, Session
from palette.mcp.transport import Wire
from palette.runtime import Agent, Tool, ToolCall, ToolResult, ToolRuntime, ToolSource, schema_error

logger = logging.getLogger("palette")

STARTING = "it is still starting"

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 60.0
_STEADY_SECONDS = 30  # a server that ran this long is not in a loop of crashes
_RESTART_WAIT_SECONDS = 10


class Upstream:
    """Its tools stay registered while it is down, so that no request changes for a restart."""

    def __init__(self, runtime: ToolRuntime, name: str, entry: Entry, scope: Agent | None) -> None:
        self.problem: str | None = STARTING
        self.settled = asyncio.Event()
        """Set unless an attempt to reach it is under way."""
        self._runtime, self._name, self._entry = runtime, name, entry
        self._owner = scope
        self._prefix = f"mcp__{name}__"
        self._source = ToolSource(runtime, scope)
        self._session: Session | None = None
        self._warned: set[str] = set()
        self._scope = anyio.CancelScope()  # the SDK shields its clean-up only from this kind
        self.task = asyncio.create_task(self._supervise(), name=f"palette-mcp-{name}")

    def stop(self) -> None:
        self._scope.cancel()

    async def _supervise(self) -> None:
        pause = _FIRST_PAUSE
        with self._source, self._entry.secrets.hidden_from_library_logs(), self._scope:
            while True:
                began = time.monotonic()
                reason = await self._live()
                if self.problem is None:
                    self._warned.clear()
                    self._warn(f"it was lost, and is being restarted: {reason}")
                    self.settled.clear()
                else:
                    self._warn(reason)
                    self.settled.set()
                self.problem = reason
                if time.monotonic() - began > _STEADY_SECONDS:
                    pause = _FIRST_PAUSE
                await asyncio.sleep(pause)
                pause = min(pause * 3, _LONGEST_PAUSE)
        self.problem = "it was disconnected"
        self.settled.set()

    async def _live(self) -> str:
        """Returns why the server ended, or did not start."""
        # Some older servers exit at the newer protocol's first message, and some ignore it.
        was_old = self._session is not None and self._session.era == "old"
        for mode in ("legacy", "auto") if was_old else ("auto", "legacy"):
            wire = Wire(self._name, self._entry)
            self._session = session = Session(wire, mode, self._warn)
            try:
                await session.run(self._register)
            except Exception as error:
                reason = ": ".join(filter(None, [self._describe(error), wire.last_words]))
            if session.era or self._entry.type != "stdio":
                break
        return reason

    def _register(self, listed: list[types.Tool]) -> None:
        tools = [tool for each in listed if (tool := self._tool(each))]
        with self._runtime.batch():
            if self._owner and not self._owner.alive:
                return  # it is about to be stopped
            taken = {tool.name for tool in tools if self._source.is_taken(tool.name)}
            self._source.update(tool for tool in tools if tool.name not in taken)
        for name in taken:
            self._warn(f"left out {name!r}: another tool has that name")
        self.problem = None
        self.settled.set()

    def _tool(self, listed: types.Tool) -> Tool | None:
        if not self._entry.offers(listed.name):
            return None
        hints = listed.annotations or types.ToolAnnotations()
        hints.title = hints.title or listed.title
        try:
            tool = Tool(
                name=self._prefix + listed.name,
                description=listed.description or "",
                parameters=listed.input_schema,
                handler=self._call,
                group=self._name,
                output_schema=listed.output_schema,
                annotations=hints.model_dump(by_alias=True, exclude_none=True) or None,
                timeout=self._entry.tool_timeout_sec,
                loop=asyncio.get_running_loop(),
            )
        except ValidationError as error:
            reason = problems(error)
        else:
            if not (broken := schema_error(tool.parameters)):
                return tool
            reason = f"its schema is broken: {broken}"
        self._warn(f"left out the tool {listed.name!r:.80}: {reason}")
        return None

    async def _call(self, call: ToolCall, tries: int = 2) -> ToolResult:
        if self.problem is None and not (self._session and self._session.sound):
            self.settled.clear()  # it has only just been lost
        with suppress(TimeoutError):
            async with asyncio.timeout(_RESTART_WAIT_SECONDS):
                await self.settled.wait()
        session, server = self._session, f"The server {self._name!r}"
        if self.problem or not (session and session.sound):
            return ToolResult.error("failed", f"{server} is unavailable. Try again later.")
        try:
            return from_mcp(await session.call(call.name.removeprefix(self._prefix), call))
        except LOST as error:
            if (
                isinstance(error, SessionNotFoundError) and tries > 1
            ):  # it was refused, so never ran
                return await self._call(call, tries - 1)
            text = "was lost during the call, which may have taken effect. It was not repeated."
            return ToolResult.error("failed", f"{server} {text}")
        except Exception as error:
            return ToolResult.error("failed", f"{server} gave an error: {self._describe(error)}")

    def _describe(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        text = problems(error) if isinstance(error, ValidationError) else str(error)
        return self._entry.secrets.hide(text or type(error).__name__)

    def _warn(self, text: str) -> None:
        if text not in self._warned and len(self._warned) < 1000:  # a retry would say it again
            self._warned.add(text)
            logger.warning("MCP server %r: %s.", self._name, text.rstrip("."))
