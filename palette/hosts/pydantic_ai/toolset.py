"""The tools that Pydantic AI holds in one run, and the way of their calls into the runtime."""

import base64
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import is_dataclass, replace
from typing import Any, Self

from pydantic import BaseModel
from pydantic_ai import (
    BinaryContent,
    ModelResponse,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolReturn,
)
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ToolFailed, UserError
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema, to_json

from palette import ImageContent, TextContent, ToolSchema
from palette.hosts import Adapter, Native, Run, json_view, text_or_blocks

Tools = dict[str, ToolsetTool[Any]]

TOOLSET_ID = "palette"
RECORD = "palette"

_BUILT_IN_CAPABILITIES = ("ToolSearch", "PendingMessageDrainCapability")
"""Every agent has these. They neither filter tools nor add calls."""
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema(core_schema.str_schema()))


class RunToolset(AbstractToolset[Any]):
    """The user's hidden toolsets and the runtime's tools, for one run.

    Attributes:
        run: The palette's run, from the first step on.
    """

    def __init__(self, adapter: Adapter, own: AbstractToolset[Any]) -> None:
        self._adapter, self._own = adapter, own
        self.run: Run | None = None
        self._own_tools: Tools = {}
        self._held: Tools = {}
        self._others: list[str] | None = None
        self._is_listing_others = False
        self._undo = AsyncExitStack()

    @property
    def id(self) -> str:
        return TOOLSET_ID

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        self._own = await self._own.for_run(ctx)
        return self

    async def for_run_step(self, ctx: RunContext[Any]) -> Self:
        self._own = await self._own.for_run_step(ctx)
        return self

    async def __aenter__(self) -> Self:
        await self._undo.enter_async_context(self._own)
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._undo.aclose()

    async def get_instructions(self, ctx: RunContext[Any]) -> Any:
        return await self._own.get_instructions(ctx)

    async def get_tools(self, ctx: RunContext[Any]) -> Tools:
        """Start the run at its first step, and follow the user's toolsets at each later one."""
        if self._is_listing_others:
            return {}
        if ctx.realtime:
            raise UserError(
                "PaletteCapability cannot hide tools in a realtime session, which runs no model "
                "hooks. Give that agent the few tools that it needs directly."
            )
        own = self._own_tools = await self._own.get_tools(ctx)
        schemas = [_schema(name, tool.tool_def) for name, tool in own.items()]
        run = self.run = self.run or self._start(ctx, schemas)
        run.boundary.offer(schemas)
        await self._find_others(ctx)
        paused = [call.tool_name for call in _last_reply(ctx).tool_calls]
        ours = run.boundary.step(self._others or (), None if _has_hooks(ctx) else paused)
        self._held = {n: self._in_reach(run, t) for n, t in own.items() if run.boundary.permits(n)}
        self._held |= {schema.name: self._as_tool(schema, ctx) for schema in ours}
        return self._held

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        assert self.run
        calls, id, own = self.run.calls, ctx.tool_call_id or "", self._own_tools.get(name)
        arguments = as_json(tool_args, tool.tool_def, _call_of(ctx))
        # The approval of a guard's question answers none that the tool itself has yet to ask.
        if ctx.tool_call_approved and calls.approve(id) and tool.tool_def.kind != "unapproved":
            ctx = replace(ctx, tool_call_approved=False)

        async def run_own(given: Any) -> Any:
            if own is None or own.tool_def.kind == "external":
                raise CallDeferred
            values = tool_args
            if given is not arguments:
                validate = own.args_validator.validate_json
                values = validate(to_json(given), context=ctx.validation_context)
            return await self._own.call_tool(name, values, ctx, own)

        try:
            result = await calls.run(name, arguments, id, run_own if own else None, _value)
            if not isinstance(result, Native) and result.pending:
                shown = result.pending.model_dump(include={"name", "arguments", "reason"})
                raise ApprovalRequired(shown)
        except (ApprovalRequired, CallDeferred):
            if call := _call_of(ctx):
                store_with_call(call, self.run)
            raise
        if isinstance(result, Native):
            return result.value
        if result.is_error:
            raise ToolFailed(result.text)
        return ToolReturn(text_or_blocks(result, _block), metadata={RECORD: self.run.record()})

    def _start(self, ctx: RunContext[Any], tools: list[ToolSchema]) -> Run:
        carriers = [each for message in ctx.messages for each in (message, *message.parts)]
        stores = [
            getattr(c, key, None) for c in carriers for key in ("metadata", "provider_details")
        ]
        run = Run(
            self._adapter,
            ctx.agent.name if ctx.agent else None,
            context=ctx.deps,
            tools=tools,
            records=[each.get(RECORD) for each in stores if isinstance(each, dict)],
            history=[(c.tool_name, c.args) for c in carriers if isinstance(c, ToolCallPart)],
        )
        self._undo.callback(run.close)
        return run

    async def _find_others(self, ctx: RunContext[Any]) -> None:
        """Learn the names of the agent's other tools, which would clash with the same in ours."""
        manager = ctx.tool_manager
        if manager and self._others is None:
            self._is_listing_others = True
            try:
                self._others = [*await manager.toolset.get_tools(manager.ctx or ctx)]
            finally:
                self._is_listing_others = False
        elif manager and manager.tools:
            self._others = [name for name in manager.tools if name not in self._held]

    def _in_reach(self, run: Run, tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
        """Return the user's tool, changed only if it would get past our search or our guards."""
        changes: dict[str, Any] = {"defer_loading": False} if tool.tool_def.defer_loading else {}
        if tool.tool_def.kind == "external" and self._adapter.palette.runtime.is_guarded(run.agent):
            changes["kind"] = "function"  # `call_tool` defers it, after the guards
        return replace(tool, tool_def=replace(tool.tool_def, **changes)) if changes else tool

    def _as_tool(self, schema: ToolSchema, ctx: RunContext[Any]) -> ToolsetTool[Any]:
        return ToolsetTool(
            toolset=self,
            tool_def=definition(schema),
            max_retries=ctx.max_retries,
            args_validator=_ANY_OBJECT,
        )


def definition(schema: ToolSchema) -> ToolDefinition:
    return ToolDefinition(
        name=schema.name,
        description=schema.description,
        parameters_json_schema=schema.parameters,
        strict=False,
    )


def store_with_call(call: ToolCallPart, run: Run) -> None:
    """Put the record in the one place that survives a trip through a chat UI."""
    call.provider_details = {**(call.provider_details or {}), RECORD: run.record()}


def as_json(values: dict[str, Any], tool: ToolDefinition, call: ToolCallPart | None) -> Any:
    """Return validated arguments in the shape of the schema, which unwraps a sole model."""
    plain = json_view(values)
    lazy = [name for name, value in values.items() if isinstance(value, Iterator)]
    if lazy and call:  # reading these would drain them, so guards get the model's own items
        plain |= {name: items for name, items in call.args_as_dict().items() if name in lazy}
    if len(values) == 1:
        [(name, value)] = values.items()
        is_model = isinstance(value, BaseModel) or is_dataclass(value)
        if is_model and name not in tool.parameters_json_schema.get("properties", {}):
            return plain[name]
    return plain


def _has_hooks(ctx: RunContext[Any]) -> bool:
    """Tell whether the agent has another capability, which may see its tools or add calls."""
    found: list[Any] = []
    if ctx.root_capability:
        ctx.root_capability.apply(found.append)
    return sum(type(each).__name__ not in _BUILT_IN_CAPABILITIES for each in found) != 1


def _schema(name: str, tool: ToolDefinition) -> ToolSchema:
    return ToolSchema(
        name=name, description=tool.description or "", parameters=tool.parameters_json_schema
    )


def _last_reply(ctx: RunContext[Any]) -> ModelResponse:
    replies = (each for each in reversed(ctx.messages) if isinstance(each, ModelResponse))
    return next(replies, ModelResponse([]))


def _call_of(ctx: RunContext[Any]) -> ToolCallPart | None:
    calls = _last_reply(ctx).tool_calls
    return next((call for call in calls if call.tool_call_id == ctx.tool_call_id), None)


def _value(returned: Any) -> Any:
    return returned.return_value if isinstance(returned, ToolReturn) else returned


def _block(part: TextContent | ImageContent) -> str | BinaryContent:
    if part.type == "text":
        return part.text
    return BinaryContent(base64.b64decode(part.data), media_type=part.mime_type)
