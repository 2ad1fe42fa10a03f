"""The middleware, which manages the runs, adds the runtime tools, and routes tool calls."""

import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NotRequired
from uuid import UUID

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ToolCallRequest,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, tool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from palette import Palette, ToolSchema
from palette.hosts import TOOL_CALL, TOOL_SEARCH, Adapter, Parent, Run, Setup, Tenant
from palette.hosts.langchain.graph_runs import at_end, current_graph_run
from palette.hosts.langchain.model import RECORD, BoundaryRequest, name_of
from palette.hosts.langchain.order import Position, position_of
from palette.hosts.langchain.tools import InRuntime, RuntimeTool, answer
from palette.runtime import CallingThread

_FILTERED_EARLIER = Position(in_the_way=("Middleware that filters tools",))


class _State(AgentState[Any]):
    palette: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]
    """The run's record. This copy survives when a summary replaces the messages."""


class PaletteMiddleware(AgentMiddleware[Any, Any, Any]):
    """Adds tool discovery to a LangChain agent. Each run becomes an agent of the palette.

    `call.context` is the run's `context`.

    Args:
        palette: The palette.
        tools: Your own tools or functions, to be hidden and searched like the runtime's tools.
        fixed: Never change the tool list, which preserves the prompt cache. The model calls found
            tools through `tool_call`. If false, each unlock adds to the list.
        small_model: For a model that cannot drive a search. The list grows, there is no catalog,
            and each message of the user is searched before the model sees it.
        setup: Called with each run's agent before its first step, to add restrictions or tools.
        parent: The parent of each run's agent, or a function that returns it for a run's `context`.
        tenant: The tenant of each run, or a function that returns it for the context.
        programs: Patterns of the runtime's tools that Code Mode programs may call.
    """

    state_schema = _State

    def __init__(
        self,
        palette: Palette,
        *,
        tools: Sequence[BaseTool | Callable[..., Any]] = (),
        fixed: bool = True,
        small_model: bool = False,
        setup: Setup | None = None,
        parent: Parent | None = None,
        tenant: Tenant | None = None,
        programs: Sequence[str] | None = None,
    ) -> None:
        framework_tools = [each if isinstance(each, BaseTool) else tool(each) for each in tools]
        # LangChain builds a tool node only if there is a tool from the start, so add `tool_call`.
        self._tool_call = _as_tool(ToolSchema(name=TOOL_CALL, description="", parameters={}))
        self._framework_tools = {each.name: each for each in framework_tools}
        self._tools = framework_tools
        self._adapter = Adapter(
            palette,
            fixed,
            setup,
            parent,
            programs,
            pauses=(GraphBubbleUp,),
            runs_unlisted=True,
            tenant=tenant,
            small_model=small_model,
        )
        self._schemas = {each.name: _schema(each) for each in framework_tools}
        self._original_tool_ids = {*map(id, framework_tools)}
        self._runtime_tools: dict[str, tuple[ToolSchema, BaseTool]] = {}
        self._runs: dict[tuple[UUID, object], Run] = {}
        self._lock = threading.RLock()

    @property
    def tools(self) -> list[BaseTool]:  # type: ignore[override]
        """The framework tools and `tool_call`.

        `create_agent` reads this property, which is the only chance to see the middleware order.
        """
        position = position_of(self)
        # The graph must know a tool that ends the run, even if it is not given the others.
        tools = [each for each in self._tools if each.return_direct or not position.withholds_tools]
        return [*tools, self._tool_call.model_copy(update={"position": position})]

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        request = self._with_boundary(request)
        return _with_record(handler(request), request.palette_run)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        request = self._with_boundary(request)
        return _with_record(await handler(request), request.palette_run)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        run, request = self._route(request)
        with run.enter():
            if not self._is_unproxied_framework_tool(request.tool):
                return _recorded(handler(request), run, request)
            thread = CallingThread()

            def run_framework_tool(given: Any) -> Awaitable[Any]:
                return thread.call(lambda: handler(_with_arguments(request, given)))

            return _recorded(
                thread.run(answer(run, request.tool_call, run_framework_tool)), run, request
            )

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        run, request = self._route(request)
        with run.enter():
            if not self._is_unproxied_framework_tool(request.tool):
                return _recorded(await handler(request), run, request)
            answered = await answer(
                run, request.tool_call, lambda given: handler(_with_arguments(request, given))
            )
            return _recorded(answered, run, request)

    def _is_unproxied_framework_tool(self, tool: Any) -> bool:
        """False for an `InRuntime` proxy, which calls `answer` itself. It fakes `isinstance`."""
        return tool is not None and type(tool) is not InRuntime and tool.name in self._schemas

    def _run(self, state: Any, graph: Any, tools: Sequence[Any]) -> Run:
        """Return the run that a node belongs to, given its state and its `runtime`."""
        graph_run = current_graph_run()
        # A graph run's id may repeat, but each run has its own stream writer.
        key = graph_run, graph.stream_writer
        # A run that resumes after an interrupt starts with its tool calls, which run concurrently.
        with self._lock:
            if key not in self._runs:
                messages = state["messages"]
                self._runs[key] = Run(
                    self._adapter,
                    ensure_config().get("metadata", {}).get("lc_agent_name"),
                    context=graph.context,
                    tools=self._schemas.values(),
                    records=[
                        state.get(RECORD),
                        *(m.response_metadata.get(RECORD) for m in messages),
                    ],
                    history=[(c["name"], c["args"]) for m in messages for c in _calls_in(m)],
                )
                at_end(graph_run, lambda: self._runs.pop(key).close())
                if tools:
                    self._step(self._runs[key], tools, state)
            return self._runs[key]

    def _step(self, run: Run, tools: Sequence[Any], state: Any) -> list[Any]:
        """Begin a step with the tools that earlier middleware left, and add the runtime tools."""
        given_tools = [each for each in self._with_withheld(tools) if name_of(each) != TOOL_CALL]
        names = [*map(name_of, given_tools)]
        framework_tools = [
            self._schemas[name] if id(each) in self._original_tool_ids else _schema(each)
            for name, each in zip(names, given_tools, strict=True)
            if name in self._schemas
        ]
        # When a run resumes, the last reply's calls include the paused ones.
        last_called = [call["name"] for call in _last_calls(state)]
        needed = None if _position_in(tools).has_company else last_called
        message = next((m.text for m in reversed(state["messages"]) if m.type == "human"), "")
        others = [name for name in names if name not in self._schemas]
        # Reuse the previous step's LangChain tool if the schema is the same object.
        known, current = self._runtime_tools, {}
        for schema in run.step(framework_tools, others, needed, message).schemas():
            is_known = schema.name in known and known[schema.name][0] is schema
            current[schema.name] = known[schema.name] if is_known else (schema, _as_tool(schema))
        self._runtime_tools = current
        return [*given_tools, *(each for _, each in current.values())]

    def _with_withheld(self, tools: Sequence[Any]) -> Sequence[Any]:
        """Return a graph's tools, with the framework tools if the graph was not given those."""
        if not _position_in(tools).withholds_tools:
            return tools
        taken = {*map(name_of, tools)}
        return [*tools, *(t for name, t in self._framework_tools.items() if name not in taken)]

    def _with_boundary(self, request: ModelRequest[Any]) -> BoundaryRequest:
        """Return the request with the runtime tools added, and its model behind the proxy."""
        run = self._run(request.state, request.runtime, ())
        tools = self._step(run, request.tools, request.state)
        position = _position_in(request.tools)
        if position.in_the_way:
            _check_order(run, position)
        is_checked = position.routes_calls_alone and not position.in_the_way
        runnable = {*map(name_of, tools)} if is_checked else None
        ours = {"tools": tools, "palette_run": run, "runnable": runnable}
        fields: dict[str, Any] = vars(request) | ours
        return BoundaryRequest(**fields)

    def _route(self, request: ToolCallRequest) -> tuple[Run, "_Request"]:
        """Return a call's run, and its request with `InRuntime` proxies where they are needed."""
        run = self._run(request.state, request.runtime, request.runtime.tools)
        name, sent, chosen = request.tool_call["name"], request.tool_call["args"], request.tool
        if chosen is None and run.current_step.permits(name):
            chosen = self._framework_tools.get(name) or _as_tool(run.current_step.schema(name))
        # Later middleware may edit the call, so guards must check it again just before it runs.
        is_guarded = not run.agent.alive or self._adapter.palette.runtime.is_guarded(run.agent)

        def in_runtime(tool: Any) -> Any:
            needs_check = self._is_unproxied_framework_tool(tool) and (
                is_guarded or tool.name != name
            )
            return InRuntime(tool, run, sent) if type(tool) is RuntimeTool or needs_check else tool

        # A reviewer's edit may redirect the call to any of these tools.
        tools: list[Any] = [
            InRuntime(t, run, {}) if self._is_unproxied_framework_tool(t) else t
            for t in self._with_withheld(request.runtime.tools)
        ]
        runtime = replace(request.runtime, tools=tools)
        return run, _Request(
            request.tool_call,
            in_runtime(chosen),
            request.state,
            runtime,
            in_runtime,
            run,
            request.runtime.tools,
        )


@dataclass
class _Request(ToolCallRequest):
    """A request that reapplies `InRuntime` when later middleware copies or replaces the tool."""

    in_runtime: Callable[[Any], Any]
    palette_run: Run
    graph_tools: Sequence[Any]

    def override(self, **overrides: Any) -> ToolCallRequest:
        if "tool" in overrides:
            overrides["tool"] = self.in_runtime(overrides["tool"])
        return super().override(**overrides)


def _position_in(tools: Sequence[Any]) -> Position:
    """Return the middleware's position in the graph that has these tools."""
    ours = (each.position for each in tools if type(each) is RuntimeTool and each.position)
    return next(ours, _FILTERED_EARLIER)


def _check_order(run: Run, position: Position) -> None:
    """Raise if the run has runtime tools that earlier middleware cannot see."""
    names = [schema.name for schema in run.current_step.schemas()]
    if unseen := [name for name in names if name not in (TOOL_SEARCH, TOOL_CALL)]:
        raise ValueError(
            f"{position.in_the_way[0]} is listed before PaletteMiddleware, so its rules would "
            f"not see the runtime's tools, such as {unseen[0]!r}. List PaletteMiddleware "
            "first, or give it those tools as tools=[...]."
        )


def _as_tool(schema: ToolSchema) -> BaseTool:
    parameters = {"type": "object", "properties": {}, **schema.parameters}
    return RuntimeTool(name=schema.name, description=schema.description, args_schema=parameters)


def _schema(framework_tool: BaseTool) -> ToolSchema:
    return ToolSchema(**{"description": "", **convert_to_openai_function(framework_tool)})


def _with_arguments(request: ToolCallRequest, arguments: Any) -> ToolCallRequest:
    return request.override(tool_call={**request.tool_call, "args": arguments})


def _calls_in(message: Any) -> list[Any]:
    return message.tool_calls if isinstance(message, AIMessage) else []


def _last_calls(state: Any) -> list[Any]:
    return next(filter(None, map(_calls_in, reversed(state["messages"]))), [])


def _with_record(response: Any, run: Run) -> Any:
    return ExtendedModelResponse(response, Command(update={RECORD: run.record()}))


def _recorded(answered: Any, run: Run, request: _Request) -> Any:
    """Add the run's record to a tool message. Rename the message if it would end the run."""
    if isinstance(answered, ToolMessage):
        answered.response_metadata[RECORD] = run.record()
        if request.tool is not None and _would_end_run(request):
            answered.name = TOOL_CALL
    return answered


def _would_end_run(request: _Request) -> bool:
    """Tell whether a `return_direct` call in the same turn would end the run on this result.

    The graph ends a run if every tool that it knows in a turn is `return_direct`. It does not know
    the runtime tools or withheld framework tools, but it does know `tool_call`, so a result under
    that name keeps the run going.
    """
    ends_run = {tool.name: tool.return_direct for tool in request.graph_tools}
    if request.tool_call["name"] in (*ends_run, TOOL_SEARCH):
        return False
    return any(ends_run.get(call["name"]) for call in _last_calls(request.state))
