"""The middleware."""

import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from uuid import UUID

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, tool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.errors import GraphBubbleUp

from palette.hosts import Adapter, Parent, Run, Setup
from palette.hosts.langchain.graph_runs import at_end, current_graph_run
from palette.hosts.langchain.messages import (
    as_sent,
    dropped_at_last_step,
    with_instructions,
    with_real_calls,
)
from palette.hosts.langchain.proxy import Proxy
from palette.manager import TOOL_SEARCH, Palette
from palette.runtime import ToolSchema

# A refusal of a `return_direct` tool is given in the name of this one, which is never declared.
_STAND_IN = tool(TOOL_SEARCH, description=TOOL_SEARCH)(lambda: None)


class PaletteMiddleware(AgentMiddleware[Any, Any, Any]):
    """Makes each run of a LangChain agent an agent of the palette, with the run's `context`.

    Args:
        palette: The palette.
        tools: Your own, to be hidden and searched like the runtime's tools.
        fixed: Never change the tool list, and reach what a search finds through `tool_call`.
        setup: Called with each run's agent before its first step, to restrict or equip it.
        parent: The agent to put runs under, or a function that gives it for a run's `context`.
    """

    def __init__(
        self,
        palette: Palette,
        *,
        tools: Sequence[BaseTool | Callable[..., Any]] = (),
        fixed: bool = False,
        setup: Setup | None = None,
        parent: Parent | None = None,
    ) -> None:
        own = [each if isinstance(each, BaseTool) else tool(each) for each in tools]
        self.tools = [*own, _STAND_IN]
        self._adapter = Adapter(palette, fixed, setup, parent, pauses=(GraphBubbleUp,))
        self._own = {each.name: each for each in own}
        self._schemas = {each.name: _schema(each) for each in own}
        self._runs: dict[UUID, Run] = {}
        self._lock = threading.RLock()

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        ours, finish = self._prepare(request)
        return finish(handler(ours))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        ours, finish = self._prepare(request)
        return finish(await handler(ours))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        with self._calling(request) as (run, routed):
            return _recorded(handler(routed), run)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        with self._calling(request) as (run, routed):
            return _recorded(await handler(routed), run)

    def _is_ours(self, name: str) -> bool:
        return name in self._own or name == TOOL_SEARCH

    def _run(self, state: Any, context: Any, tools: Sequence[Any]) -> Run:
        graph_run = current_graph_run()
        with self._lock:  # a run resumed after an interrupt starts with its calls, side by side
            if graph_run not in self._runs:
                run = self._runs[graph_run] = Run(
                    self._adapter,
                    ensure_config().get("metadata", {}).get("lc_agent_name"),
                    context=context,
                    tools=self._schemas.values(),
                    records=[each.response_metadata.get("palette") for each in state["messages"]],
                )
                at_end(graph_run, lambda: self._runs.pop(graph_run).close())
                self._update(run, tools)
                _ = run.session  # made once, under the lock
            return self._runs[graph_run]

    def _update(self, run: Run, tools: Sequence[Any]) -> set[str]:
        """Follow the tools that earlier middleware has left, and return the names of the others."""
        names = [*map(_name, tools)]
        run.offer(self._schemas[name] for name in names if name in self._own)
        others = {name for name in names if not self._is_ours(name)}
        run.withhold(others)
        return others

    def _prepare(
        self, request: ModelRequest[Any]
    ) -> tuple[ModelRequest[Any], Callable[[Any], Any]]:
        run = self._run(request.state, request.runtime.context, request.tools)
        others, session = self._update(run, request.tools), run.session
        ours = [{"type": "function", "function": vars(schema)} for schema in session.schemas()]

        dropped = sorted(self._own.keys() - set(map(_name, request.tools)))

        def finish(response: Any) -> Any:
            messages = [with_real_calls(each, run, others, dropped) for each in response.result]
            return replace(response, result=messages)

        return request.override(
            tools=[*(each for each in request.tools if _name(each) in others), *ours],
            system_message=with_instructions(request.system_message, session.instructions),
            messages=as_sent(request.messages),
        ), finish

    @contextmanager
    def _calling(self, request: ToolCallRequest) -> Iterator[tuple[Run, ToolCallRequest]]:
        dropped = set(dropped_at_last_step(request.state["messages"]))
        tools = [each for each in request.runtime.tools if each.name not in dropped]
        run = self._run(request.state, request.runtime.context, tools)
        if request.tool is None or self._is_ours(request.tool.name):
            request = Proxy.standing_in(request, run, self._own)
        with run.enter():
            yield run, request


def _schema(own: BaseTool) -> ToolSchema:
    function = convert_to_openai_function(own)
    return ToolSchema(**{"description": "", **function})


def _name(tool: BaseTool | dict[str, Any]) -> str:
    return str(tool.get("function", tool).get("name", "")) if isinstance(tool, dict) else tool.name


def _recorded(answer: Any, run: Run) -> Any:
    if isinstance(answer, ToolMessage):
        answer.response_metadata["palette"] = run.record()
    return answer
