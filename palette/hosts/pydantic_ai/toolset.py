"""The toolset, and its part in one run."""

import base64
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any, Self

from pydantic_ai import (
    BinaryContent,
    ModelResponse,
    RunContext,
    ToolReturn,
    ToolReturnPart,
)
from pydantic_ai._run_context import get_current_run_context  # no public name tells the caller
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    ToolFailed,
    ToolFailedError,
    ToolRetryError,
    UsageLimitExceeded,
)
from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, ToolsetTool

from palette.hosts import Adapter, Framework, NativeResult, Parent, Run, Setup
from palette.hosts.pydantic_ai.definitions import Validator, as_json, as_schema, declare, run_own
from palette.hosts.pydantic_ai.policy import Policy, Tools, may_filter
from palette.manager import TOOL_SEARCH, Palette
from palette.runtime import ImageContent, TextContent, ToolCall, ToolResult, ToolSchema
from palette.session import TOOL_CALL, refusal_for, text_or_blocks

_UNKNOWN = "Unknown tool name:"

_runs: dict[str | None, Run] = {}


class PaletteToolset(AbstractToolset[Any]):
    """Makes each run of a Pydantic AI agent an agent of the palette. Its `deps` are the context.

    Args:
        palette: The palette.
        toolsets: Your own, to be hidden and searched like the runtime's tools.
        fixed: Never change the tool list, and reach what a search finds through `tool_call`.
        setup: Called with each run's agent before its first step, to restrict or equip it.
        parent: The agent to put runs under, or a function that gives it for a run's `deps`.
    """

    def __init__(
        self,
        palette: Palette,
        *,
        toolsets: Sequence[AbstractToolset[Any]] = (),
        fixed: bool = False,
        setup: Setup | None = None,
        parent: Parent | None = None,
    ) -> None:
        self._adapter = Adapter(palette, fixed, setup, parent, pauses=(ApprovalRequired,))
        self._own = toolsets[0] if len(toolsets) == 1 else CombinedToolset([*toolsets])

    @property
    def id(self) -> str:
        return "palette"

    async def for_run(self, ctx: RunContext[Any]) -> AbstractToolset[Any]:
        outer = get_current_run_context()
        enclosing = _runs.get(outer.run_id) if outer and outer.tool_call_id else None
        return _RunToolset(self._adapter, await self._own.for_run(ctx), enclosing)

    async def get_tools(self, ctx: RunContext[Any]) -> Tools:
        return {}  # outside a run there is no agent

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        raise ToolFailed(f"{name} can be called only during a run.")


class _RunToolset(AbstractToolset[Any]):
    """What a `PaletteToolset` becomes for the length of one run."""

    _run: Run

    def __init__(self, adapter: Adapter, own: AbstractToolset[Any], enclosing: Run | None) -> None:
        self._adapter, self._runtime = adapter, adapter.palette.runtime
        self._own, self._enclosing = own, enclosing
        self._own_tools: Tools | None = None
        self._policy = Policy()
        self._retried: set[str] = set()
        self._paused: set[str | None] = set()
        self._undo = AsyncExitStack()

    @property
    def id(self) -> str:
        return "palette"

    async def __aenter__(self) -> Self:
        await self._undo.enter_async_context(self._own)
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._undo.aclose()

    async def for_run_step(self, ctx: RunContext[Any]) -> Self:
        self._own = await self._own.for_run_step(ctx)
        return self

    async def get_instructions(self, ctx: RunContext[Any]) -> Any:
        if self._own_tools is None:
            await self._step(ctx)
        own = await self._own.get_instructions(ctx) or []
        ours = filter(None, [self._run.session.instructions])
        return [*ours, *(own if isinstance(own, list) else [own])]

    async def get_tools(self, ctx: RunContext[Any]) -> Tools:
        if (offered := self._policy.offered()) is not None:
            return offered
        await self._step(ctx)
        tools = {schema.name: self._declare(schema, ctx) for schema in self._run.session.schemas()}
        if any(tool.tool_def.sequential for tool in (self._own_tools or {}).values()):
            for name in tools.keys() & {TOOL_CALL, "run_code"}:  # these may reach such a tool
                tools[name].tool_def.sequential = True
        # The framework refuses a hidden tool for us, but would end the run at the second guess.
        if ctx.tool_manager and ctx.tool_manager.tools is not None:
            for name in ctx.retries.keys() - ctx.tool_manager.tools.keys() - self._retried:
                del ctx.retries[name]
        await self._explain_unknown_names(ctx)
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if refusal := _refusal_of_reply(ctx):
            raise ToolFailed(refusal.text)
        arguments = as_json(tool_args)
        real, unwrapped = self._run.session.resolve(name, arguments)
        if real not in (name, TOOL_CALL):
            return await self._forward(real, unwrapped, ctx)

        async def run_tool(call: ToolCall) -> Any:
            return await run_own(
                self._own, (self._own_tools or {})[call.name], call, ctx, tool_args
            )

        async def dispatch(call: ToolCall) -> Any:
            nested = self._declare(self._run.schema(call.name), ctx)
            return await self._policy.dispatch(ctx, nested, call.arguments, call.id, False)

        framework = Framework(
            run_tool, dispatch, _value, (UsageLimitExceeded,), (ApprovalRequired, CallDeferred)
        )
        result = await self._run.call(
            name, arguments, framework, ctx.tool_call_id, ctx.tool_call_approved
        )
        if isinstance(result, NativeResult):
            return self._recorded(result.unwrap())
        if isinstance(result.exception, ApprovalRequired | CallDeferred):
            raise result.exception
        if result.pending:
            raise ApprovalRequired(result.pending.model_dump(exclude={"id"}))
        if result.is_error:
            raise ToolFailed(result.text)
        return self._recorded(text_or_blocks(result, _block))

    async def _explain_unknown_names(self, ctx: RunContext[Any]) -> None:
        """Reword the framework's refusals of unknown names, which are about to be sent."""
        last: list[Any] = [part for message in ctx.messages[-1:] for part in message.parts]
        for part in last:
            name, text = getattr(part, "tool_name", None), getattr(part, "content", None)
            if name and isinstance(text, str) and text.startswith(_UNKNOWN):
                part.content = await self._run.explain_unknown(name) or text

    async def _forward(self, name: str, arguments: Any, ctx: RunContext[Any]) -> Any:
        """Make the call behind `tool_call` or a respelt name again, under its real name."""
        # An inline handler that left the real call open may say yes to the `tool_call` around it.
        approved = ctx.tool_call_approved and ctx.tool_call_id not in self._paused
        tool = self._declare(self._run.schema(name), ctx)
        try:
            return await self._policy.dispatch(
                ctx, tool, arguments, ctx.tool_call_id or "", approved
            )
        except ApprovalRequired as pause:
            self._paused.add(ctx.tool_call_id)
            pause.metadata = {"name": name, "arguments": arguments, **(pause.metadata or {})}
            raise
        except (ToolRetryError, ToolFailedError) as error:
            part = error.tool_retry if isinstance(error, ToolRetryError) else error.tool_failed
            if isinstance(part, ToolReturnPart):
                self._retried.add(part.tool_name)
                part.tool_name = _called_as(ctx) or part.tool_name
            raise

    async def _step(self, ctx: RunContext[Any]) -> None:
        """Start the run at its first step, and follow the user's toolsets at each later one."""
        is_first = self._own_tools is None
        self._own_tools = await self._own.get_tools(ctx)
        own = [as_schema(name, tool.tool_def) for name, tool in self._own_tools.items()]
        if is_first:
            metadata = [getattr(part, "metadata", None) for m in ctx.messages for part in m.parts]
            self._run = _runs[ctx.run_id] = Run(
                self._adapter,
                ctx.agent.name if ctx.agent else None,
                context=ctx.deps,
                tools=own,
                records=[each.get("palette") for each in metadata if isinstance(each, dict)],
                enclosing=self._enclosing,
            )
            self._undo.callback(_runs.pop, ctx.run_id, None)
            self._undo.callback(self._run.close)
        else:
            self._run.offer(own)
        await self._withhold(ctx)

    async def _withhold(self, ctx: RunContext[Any]) -> None:
        """Withhold the namesakes of the agent's other tools, and what its filters drop."""
        filtering, listed = may_filter(ctx, self), ctx.tool_manager and ctx.tool_manager.tools
        search = {TOOL_SEARCH: self._declare(self._run.schema(TOOL_SEARCH), ctx)}
        if listed and not filtering:
            ours, others = self._policy.split(listed)
        else:
            ours, others = await self._policy.probe(ctx, search) or ({}, [])
        is_prefixed = TOOL_SEARCH in ours and ours[TOOL_SEARCH].tool_def.name != TOOL_SEARCH
        taken = set() if is_prefixed else set(others)
        self._run.withhold(taken)
        if filtering and self._run.agent.alive:
            with self._runtime.batch():
                scopes = self._runtime.resolver(self._run.agent).scopes
                names = {name for scope in scopes for name in scope.tools} - taken
                offered = {name: self._declare(self._run.schema(name), ctx) for name in names}
            if probed := await self._policy.probe(ctx, offered):
                self._run.withhold(taken | (names - probed[0].keys()))

    def _declare(self, schema: ToolSchema, ctx: RunContext[Any]) -> ToolsetTool[Any]:
        own = (self._own_tools or {}).get(schema.name)
        return declare(schema, Validator(schema.name, self._policy, own, self._keys), self, ctx)

    def _keys(self, name: str, arguments: Any) -> Any:
        return arguments if name == TOOL_CALL else self._run.session.resolve(name, arguments)[1]

    def _recorded(self, returned: Any) -> Any:
        returned = returned if isinstance(returned, ToolReturn) else ToolReturn(returned)
        if not isinstance(returned.metadata, dict | None):
            return returned  # the next result carries the record
        metadata = {**(returned.metadata or {}), "palette": self._run.record()}
        return replace(returned, metadata=metadata)


def _refusal_of_reply(ctx: RunContext[Any]) -> ToolResult | None:
    for message in reversed(ctx.messages):
        if isinstance(message, ModelResponse):
            ids = [call.tool_call_id for call in message.tool_calls]
            return refusal_for(message.finish_reason, ids[-1:] == [ctx.tool_call_id])
    return None


def _called_as(ctx: RunContext[Any]) -> str | None:
    """Return the name that the model used for this call, which a provider wants on the result."""
    parts = (part for message in reversed(ctx.messages) for part in message.parts)
    calls = (part for part in parts if part.part_kind == "tool-call")
    return next((call.tool_name for call in calls if call.tool_call_id == ctx.tool_call_id), None)


def _value(returned: Any) -> Any:
    return returned.return_value if isinstance(returned, ToolReturn) else returned


def _block(part: TextContent | ImageContent) -> str | BinaryContent:
    if part.type == "text":
        return part.text
    return BinaryContent(base64.b64decode(part.data), media_type=part.mime_type)
