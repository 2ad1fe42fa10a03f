"""The palette as LangChain agent middleware."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from uuid import UUID

from palette.extras import needs
from palette.hosts.run import Options, Run, Setup
from palette.manager import TOOL_SEARCH, Palette
from palette.runtime import (
    ImageContent,
    TextContent,
    ToolCall,
    ToolResult,
    ToolSchema,
    run_blocking,
)
from palette.wire import text_or_blocks

with needs("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
    from langchain_core.messages import SystemMessage, ToolMessage
    from langchain_core.runnables import ensure_config
    from langchain_core.tools import BaseTool, tool
    from langchain_core.utils.function_calling import convert_to_openai_function

    from palette.hosts.graph_runs import at_end, current_graph_run

__all__ = ["PaletteMiddleware"]

_enclosing: ContextVar[Run | None] = ContextVar("enclosing", default=None)

# The graph ends a run on any result in the name of a `return_direct` tool, also on a refusal. So
# that one is given in the name of this tool, which is never declared or run.
_STAND_IN = tool(TOOL_SEARCH, description=TOOL_SEARCH)(lambda: None)


class PaletteMiddleware(AgentMiddleware[Any, Any, Any]):
    """Makes each run an agent of the palette.

    Args:
        tools: Your own, to be hidden and searched like the runtime's tools.
        fixed: Never change the tool list; reach what a search finds through `tool_call`.
        setup: Called with each run's agent before its first step, to restrict or equip it.
    """

    def __init__(
        self,
        palette: Palette,
        *,
        tools: Sequence[BaseTool | Callable[..., Any]] = (),
        fixed: bool = False,
        setup: Setup | None = None,
    ) -> None:
        own = [each if isinstance(each, BaseTool) else tool(each) for each in tools]
        self.tools = [*own, _STAND_IN]
        self._options = Options(palette, fixed, setup)
        self._own = {each.name: each for each in own}
        self._lent = [
            ToolSchema(**{"description": "", **convert_to_openai_function(each)}) for each in own
        ]
        self._runs: dict[UUID, Run] = {}
        self._lock = threading.Lock()

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return handler(self._with_tools(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        return await handler(self._with_tools(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        with self._calling(request) as run:
            if request.tool and not run.answers_for(request.tool.name):
                return _recorded(handler(request), run)
            return run_blocking(self._call(run, request, partial(asyncio.to_thread, handler)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        with self._calling(request) as run:
            if request.tool and not run.answers_for(request.tool.name):
                return _recorded(await handler(request), run)
            return await self._call(run, request, handler)

    def _run(self, state: Any) -> Run:
        graph_run = current_graph_run()
        with self._lock:  # a run resumed after an interrupt starts with its calls, side by side
            if graph_run not in self._runs:
                name = ensure_config().get("metadata", {}).get("lc_agent_name")
                history = [message.response_metadata for message in state["messages"]]
                run = Run(self._options, name, _enclosing.get(), self._lent, history)
                self._runs[graph_run] = run
                at_end(graph_run, lambda: self._runs.pop(graph_run).close())
            return self._runs[graph_run]

    def _with_tools(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        run = self._run(request.state)
        others = [t for t in request.tools if isinstance(t, dict) or not run.answers_for(t.name)]
        ours = [{"type": "function", "function": dict(schema)} for schema in run.schemas()]
        system = request.system_message or SystemMessage("")
        if isinstance(system.content, str):
            content: Any = "\n\n".join(filter(None, [system.content, run.instructions]))
        else:
            guide = [{"type": "text", "text": run.instructions}] if run.instructions else []
            content = [*system.content, *guide]
        extended = system.model_copy(update={"content": content}) if content else None
        return request.override(tools=[*others, *ours], system_message=extended)

    @contextmanager
    def _calling(self, request: ToolCallRequest) -> Iterator[Run]:
        token = _enclosing.set(run := self._run(request.state))
        try:
            yield run
        finally:
            _enclosing.reset(token)

    async def _call(
        self, run: Run, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        asked = request.tool_call

        def run_own(call: ToolCall, direct: bool) -> Awaitable[Any]:
            real: Any = {**asked, "name": call.name, "args": call.arguments}
            return handler(request.override(tool_call=real, tool=self._own[call.name]))

        result, native = await run.call(asked["name"], asked["args"], run_own, _value)
        if native:
            return _recorded(native[0], run)
        status = "error" if result.is_error else "success"
        name = _STAND_IN.name if request.tool and request.tool.return_direct else asked["name"]
        content = text_or_blocks(result, _block)
        message = ToolMessage(content, tool_call_id=asked["id"], name=name, status=status)
        return _recorded(message, run)


def _recorded(answer: Any, run: Run) -> Any:
    if isinstance(answer, ToolMessage):
        answer.response_metadata.update(run.record())
    return answer


def _value(answer: Any) -> Any:
    if not isinstance(answer, ToolMessage):
        return None  # a Command is for the graph
    return ToolResult.error("failed", answer.text) if answer.status == "error" else answer.content


def _block(part: TextContent | ImageContent) -> Any:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    return {"type": "image", "base64": part.data, "mime_type": part.mime_type}
