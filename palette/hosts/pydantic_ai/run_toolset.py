"""The tools that Pydantic AI holds in one run, and their calls.

With the capability, it holds every tool, and the boundary shortens the list. As a toolset alone we
have no boundary, so it holds only the short list, which then is real calls anyway.
"""

import base64
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import is_dataclass, replace
from functools import partial
from typing import Any, Self

from pydantic import BaseModel
from pydantic_ai import BinaryContent, ModelResponse, RunContext, ToolDefinition, ToolReturn
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
from pydantic_core import SchemaValidator, core_schema, to_json, to_jsonable_python

from palette import ImageContent, TextContent, ToolSchema
from palette.hosts import TOOL_CALL, Adapter, Native, Run, refusal_for, text_or_blocks

Tools = dict[str, ToolsetTool[Any]]

TOOLSET_ID = "palette"
RUNS: dict[str | None, Run] = {}
"""The open runs, by Pydantic AI's id."""

_ANY_OBJECT = SchemaValidator(core_schema.dict_schema(core_schema.str_schema()))
_MARK = "palette_name"

_probe: ContextVar[tuple["RunToolset", Tools] | None] = ContextVar("probe", default=None)


class RunToolset(AbstractToolset[Any]):
    _run: Run

    def __init__(
        self, adapter: Adapter, own: AbstractToolset[Any], enclosing: Run | None, has_boundary: bool
    ) -> None:
        self._adapter, self._own, self._enclosing = adapter, own, enclosing
        self._has_boundary = has_boundary
        self._own_tools: Tools = {}
        self._held: Tools = {}
        self._others: list[str] | None = None
        self._undo = AsyncExitStack()

    @property
    def id(self) -> str:
        return TOOLSET_ID

    async def __aenter__(self) -> Self:
        await self._undo.enter_async_context(self._own)
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._undo.aclose()

    async def for_run_step(self, ctx: RunContext[Any]) -> Self:
        self._own = await self._own.for_run_step(ctx)
        return self

    async def get_instructions(self, ctx: RunContext[Any]) -> Any:
        own = await self._own.get_instructions(ctx) or []
        if not (self._has_boundary or self._held):
            await self._step(ctx)
        ours = [] if self._has_boundary else filter(None, [self._run.session.instructions])
        return [*ours, *(own if isinstance(own, list) else [own])]

    async def get_tools(self, ctx: RunContext[Any]) -> Tools:
        if probe := _probe.get():
            return probe[1] if probe[0] is self else {}
        await self._step(ctx)
        if self._has_boundary:
            return self._held
        await self._forgive_guesses(ctx)
        passed = await self._passed(ctx, self._held)
        definitions = {name: self._held[name] for name in passed[0]} if passed else self._held
        shown = self._run.boundary.declare(definitions, partial(self._adapted, ctx))
        return {tool.tool_def.name: tool for tool in shown}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        calls, id = self._run.calls, ctx.tool_call_id or ""
        arguments = _as_json(tool_args, tool.tool_def)
        if not self._has_boundary:
            name, arguments = self._real_call(name, arguments, ctx)
        own = self._own_tools.get(name)
        # A yes to our question answers none that the tool has yet to ask.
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
            reply = _last_reply(ctx)  # the call has no result to carry the record
            reply.metadata = {**(reply.metadata or {}), "palette": self._run.record()}
            raise
        if isinstance(result, Native):
            return result.value
        if result.is_error:
            raise ToolFailed(result.text)
        return ToolReturn(text_or_blocks(result, _block), metadata={"palette": self._run.record()})

    async def _step(self, ctx: RunContext[Any]) -> None:
        """Start the run at its first step, and follow the user's toolsets at each later one."""
        own = await self._own.get_tools(ctx)
        self._own_tools = own
        schemas = [_schema(name, tool.tool_def) for name, tool in own.items()]
        if not self._held:
            self._start(ctx, schemas)
        boundary = self._run.boundary
        boundary.offer(schemas)
        listed = ctx.tool_manager and ctx.tool_manager.tools
        if self._others is None and (passed := await self._passed(ctx, {})):
            self._others = passed[1]
        elif listed and self._has_boundary:
            self._others = [name for name in listed if name not in self._held]
        held = {each.name: self._as_tool(each, ctx) for each in boundary.step(self._others or ())}
        self._held = {n: self._in_reach(t) for n, t in own.items() if boundary.permits(n)} | held

    def _in_reach(self, tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
        """Return the user's tool, changed only if it would get past our search or our guards."""
        changes: dict[str, Any] = {"defer_loading": False} if tool.tool_def.defer_loading else {}
        runtime = self._adapter.palette.runtime
        if tool.tool_def.kind == "external" and runtime.is_guarded(self._run.agent):
            changes["kind"] = "function"  # we defer it, once the guards have seen the call
        return replace(tool, tool_def=replace(tool.tool_def, **changes)) if changes else tool

    def _start(self, ctx: RunContext[Any], tools: list[ToolSchema]) -> None:
        carriers = [each for message in ctx.messages for each in (message, *message.parts)]
        metadata = [getattr(each, "metadata", None) for each in carriers]
        self._run = RUNS[ctx.run_id] = Run(
            self._adapter,
            ctx.agent.name if ctx.agent else None,
            context=ctx.deps,
            tools=tools,
            records=[each.get("palette") for each in metadata if isinstance(each, dict)],
            enclosing=self._enclosing,
        )
        self._undo.callback(RUNS.pop, ctx.run_id, None)
        self._undo.callback(self._run.close)

    def _adapted(self, ctx: RunContext[Any], schema: ToolSchema) -> ToolsetTool[Any]:
        """Return a tool with a schema that providers take, and if no rule minds, such a name."""
        name = self._run.session.real_name(schema.name, None)
        tool = self._held.get(name) or self._as_tool(schema, ctx)
        shown = name if name != schema.name and _may_judge_calls(ctx) else schema.name
        changes: Any = {"name": shown, "parameters_json_schema": schema.parameters}
        return replace(tool, tool_def=replace(tool.tool_def, **changes))

    def _as_tool(self, schema: ToolSchema, ctx: RunContext[Any]) -> ToolsetTool[Any]:
        return ToolsetTool(
            toolset=self,
            tool_def=definition(schema),
            max_retries=ctx.max_retries,
            args_validator=_ANY_OBJECT,
        )

    async def _passed(
        self, ctx: RunContext[Any], ours: Tools
    ) -> tuple[list[str], list[str]] | None:
        """List the agent's whole toolset while we offer `ours`, to learn what is outside us.

        Returns:
            Those of `ours` that its filters leave, and the names of its other tools. None means
            that the agent has no toolset to list yet.
        """
        if ctx.tool_manager is None:
            return None
        marked = {
            name: replace(
                t,
                tool_def=replace(t.tool_def, metadata={**(t.tool_def.metadata or {}), _MARK: name}),
            )
            for name, t in ours.items()
        }
        token = _probe.set((self, marked))
        try:
            tools = await ctx.tool_manager.toolset.get_tools(ctx.tool_manager.ctx or ctx)
        finally:
            _probe.reset(token)
        marks = {name: (tool.tool_def.metadata or {}).get(_MARK) for name, tool in tools.items()}
        return [*filter(None, marks.values())], [name for name in marks if not marks[name]]

    def _real_call(self, name: str, arguments: Any, ctx: RunContext[Any]) -> tuple[str, Any]:
        reply = _last_reply(ctx)
        is_last = [call.tool_call_id for call in reply.tool_calls[-1:]] == [ctx.tool_call_id]
        real = self._run.boundary.real_call(
            name, arguments, refusal_for(reply.finish_reason, is_last)
        )
        if name == TOOL_CALL and real.name != TOOL_CALL:  # no hook has seen the real name
            raise ToolFailed(
                "Your list is full. The host must use PaletteCapability to reach more."
            )
        return real.name, real.arguments

    async def _forgive_guesses(self, ctx: RunContext[Any]) -> None:
        """The framework refuses a name that it lacks, but would end the run at the second guess."""
        listed = ctx.tool_manager and ctx.tool_manager.tools
        last: list[Any] = [part for message in ctx.messages[-1:] for part in message.parts]
        for name in ctx.retries.keys() - listed.keys() if listed else ():
            del ctx.retries[name]
            advice = await self._run.calls.run(TOOL_CALL, {"name": name}, "")
            for part in last:
                if getattr(part, "tool_name", None) == name and not isinstance(advice, Native):
                    part.content = advice.text


def definition(schema: ToolSchema) -> ToolDefinition:
    return ToolDefinition(
        name=schema.name,
        description=schema.description,
        parameters_json_schema=schema.parameters,
        strict=False,
    )


def _schema(name: str, tool: ToolDefinition) -> ToolSchema:
    return ToolSchema(
        name=name, description=tool.description or "", parameters=tool.parameters_json_schema
    )


def _as_json(values: dict[str, Any], tool: ToolDefinition) -> Any:
    """The validated arguments in the shape of the schema, which unwraps a function's sole model."""
    plain = to_jsonable_python(values, fallback=str, bytes_mode="base64")
    if len(values) == 1:
        [(name, value)] = values.items()
        is_model = isinstance(value, BaseModel) or is_dataclass(value)
        if is_model and name not in tool.parameters_json_schema.get("properties", {}):
            return plain[name]
    return plain


def _may_judge_calls(ctx: RunContext[Any]) -> bool:
    """Tell whether a hook, or a wrapper of toolsets, may go by the name of a call."""
    hooks = ("before_tool_execute", "wrap_tool_execute", "after_tool_execute")
    for capability in ctx.capabilities.values():
        if any(getattr(type(capability), h) is not getattr(AbstractCapability, h) for h in hooks):
            return True
    toolsets = [ctx.tool_manager.toolset] if ctx.tool_manager else []
    for each in toolsets:  # it grows as we go
        toolsets += getattr(each, "toolsets", [])
        if isinstance(each, WrapperToolset):
            is_plumbing = type(each).__module__.startswith("pydantic_ai.toolsets._")
            if type(each).call_tool is not WrapperToolset.call_tool and not is_plumbing:
                return True
            toolsets.append(each.wrapped)
    return False


def _last_reply(ctx: RunContext[Any]) -> ModelResponse:
    replies = (each for each in reversed(ctx.messages) if isinstance(each, ModelResponse))
    return next(replies, ModelResponse([]))


def _value(returned: Any) -> Any:
    return returned.return_value if isinstance(returned, ToolReturn) else returned


def _block(part: TextContent | ImageContent) -> str | BinaryContent:
    if part.type == "text":
        return part.text
    return BinaryContent(base64.b64decode(part.data), media_type=part.mime_type)
