"""The middleware, which gives LangChain the tools of its run, and puts the boundary in place."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, tool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.errors import GraphBubbleUp

from palette import Palette, ToolSchema
from palette.hosts import TOOL_CALL, Adapter, Parent, Run, Setup, Tenant, run_blocking
from palette.hosts.langchain.graph_runs import at_end, current_graph_run
from palette.hosts.langchain.model import BoundaryModel, BoundaryRequest, name_of
from palette.hosts.langchain.tools import InRuntime, RuntimeTool, answer


class PaletteMiddleware(AgentMiddleware[Any, Any, Any]):
    """Makes each run of a LangChain agent an agent of the palette, with the run's `context`.

    Args:
        palette: The palette.
        tools: Your own, to be hidden and searched like the runtime's tools.
        fixed: Never change the tool list, and reach what a search finds through `tool_call`.
        setup: Called with each run's agent before its first step, to restrict or equip it.
        parent: The agent to put runs under, or a function that gives it for a run's `context`.
        tenant: The tenant of each run, or a function that gives it for the context.
        programs: Patterns of the runtime's tools that Code Mode programs may call.
    """

    def __init__(
        self,
        palette: Palette,
        *,
        tools: Sequence[BaseTool | Callable[..., Any]] = (),
        fixed: bool = False,
        setup: Setup | None = None,
        parent: Parent | None = None,
        tenant: Tenant | None = None,
        programs: Sequence[str] | None = None,
    ) -> None:
        own = [each if isinstance(each, BaseTool) else tool(each) for each in tools]
        # A graph gets its tool node only if it has a tool from the start.
        self.tools = [*own, _as_tool(ToolSchema(name=TOOL_CALL, description="", parameters={}))]
        self._adapter = Adapter(
            palette,
            fixed,
            setup,
            parent,
            programs,
            pauses=(GraphBubbleUp,),
            runs_unlisted=True,
            tenant=tenant,
        )
        self._schemas = {each.name: _schema(each) for each in own}
        self._unedited = {*map(id, own)}
        self._held: dict[str, tuple[ToolSchema, BaseTool]] = {}
        self._runs: dict[UUID, Run] = {}
        self._lock = threading.RLock()

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return handler(self._at_boundary(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        return await handler(self._at_boundary(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        run, request = self._route(request)
        with run.enter():
            if not self._is_own(request.tool):
                return _recorded(handler(request), run)
            own_tool = lambda given: asyncio.to_thread(handler, _with(request, given))  # noqa: E731
            return _recorded(run_blocking(answer(run, request.tool_call, own_tool)), run)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        run, request = self._route(request)
        with run.enter():
            if not self._is_own(request.tool):
                return _recorded(await handler(request), run)
            answered = await answer(
                run, request.tool_call, lambda given: handler(_with(request, given))
            )
            return _recorded(answered, run)

    def _is_own(self, tool: Any) -> bool:
        return tool is not None and type(tool) is not InRuntime and tool.name in self._schemas

    def _run(self, state: Any, context: Any, tools: Sequence[Any]) -> Run:
        graph_run = current_graph_run()
        with self._lock:  # a run resumed after an interrupt starts with its calls, side by side
            if graph_run not in self._runs:
                self._runs[graph_run] = Run(
                    self._adapter,
                    ensure_config().get("metadata", {}).get("lc_agent_name"),
                    context=context,
                    tools=self._schemas.values(),
                    records=[each.response_metadata.get("palette") for each in state["messages"]],
                )
                at_end(graph_run, lambda: self._runs.pop(graph_run).close())
                if tools:
                    self._step(self._runs[graph_run], tools)
            return self._runs[graph_run]

    def _step(self, run: Run, tools: Sequence[Any]) -> list[Any]:
        """Follow the tools that earlier middleware has left, and add the runtime's."""
        theirs = [each for each in tools if name_of(each) != TOOL_CALL]
        names = [*map(name_of, theirs)]
        run.boundary.offer(
            self._schemas[name] if id(each) in self._unedited else _schema(each)
            for name, each in zip(names, theirs, strict=True)
            if name in self._schemas
        )
        known, held = self._held, {}
        for schema in run.boundary.step(name for name in names if name not in self._schemas):
            is_known = schema.name in known and known[schema.name][0] is schema
            held[schema.name] = known[schema.name] if is_known else (schema, _as_tool(schema))
        self._held = held
        return [*theirs, *(each for _, each in held.values())]

    def _at_boundary(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        run = self._run(request.state, request.runtime.context, ())
        ours = {"model": BoundaryModel(request.model, run), "tools": self._step(run, request.tools)}
        fields: dict[str, Any] = vars(request) | ours
        return BoundaryRequest(**fields)

    def _route(self, request: ToolCallRequest) -> tuple[Run, ToolCallRequest]:
        run = self._run(request.state, request.runtime.context, request.runtime.tools)
        name, sent, chosen = request.tool_call["name"], request.tool_call["args"], request.tool
        if chosen is None and run.boundary.permits(name):
            chosen = _as_tool(run.boundary.schema(name))
        # A later middleware may edit the call, and guards must judge what runs in the end.
        is_guarded = not run.agent.alive or self._adapter.palette.runtime.is_guarded(run.agent)

        def in_runtime(tool: Any) -> Any:
            needs_judging = self._is_own(tool) and (is_guarded or tool.name != name)
            return (
                InRuntime(tool, run, sent) if type(tool) is RuntimeTool or needs_judging else tool
            )

        # A reviewer's edit may pick any of these.
        tools: list[Any] = [
            InRuntime(t, run, {}) if self._is_own(t) else t for t in request.runtime.tools
        ]
        runtime = replace(request.runtime, tools=tools)
        return run, _Request(
            request.tool_call, in_runtime(chosen), request.state, runtime, in_runtime
        )


@dataclass
class _Request(ToolCallRequest):
    """Keeps the runtime in place when a later middleware copies the tool, or picks another."""

    in_runtime: Callable[[Any], Any]

    def override(self, **overrides: Any) -> ToolCallRequest:
        if "tool" in overrides:
            overrides["tool"] = self.in_runtime(overrides["tool"])
        return super().override(**overrides)


def _as_tool(schema: ToolSchema) -> BaseTool:
    parameters = {"type": "object", "properties": {}, **schema.parameters}
    return RuntimeTool(name=schema.name, description=schema.description, args_schema=parameters)


def _schema(own: BaseTool) -> ToolSchema:
    return ToolSchema(**{"description": "", **convert_to_openai_function(own)})


def _with(request: ToolCallRequest, arguments: Any) -> ToolCallRequest:
    return request.override(tool_call={**request.tool_call, "args": arguments})


def _recorded(answered: Any, run: Run) -> Any:
    if isinstance(answered, ToolMessage):
        answered.response_metadata["palette"] = run.record()
    return answered
