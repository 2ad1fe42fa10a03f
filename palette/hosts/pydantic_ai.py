"""The palette as a Pydantic AI toolset."""

import base64
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from inspect import isawaitable
from typing import Any, Self

from pydantic_core import SchemaValidator, ValidationError, core_schema, to_json

from palette.extras import needs
from palette.files import problems
from palette.hosts.run import Options, Run, Setup
from palette.manager import Palette
from palette.runtime import ImageContent, TextContent, ToolCall, ToolSchema
from palette.wire import text_or_blocks

with needs("pydantic-ai"):
    from pydantic_ai import BinaryContent, RunContext, ToolDefinition, ToolReturn
    from pydantic_ai._run_context import get_current_run_context  # no public name tells the caller
    from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
    from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, ToolsetTool

__all__ = ["PaletteToolset"]

_UNCHECKED = SchemaValidator(core_schema.any_schema())  # the runtime validates

_runs: dict[str | None, Run] = {}


class PaletteToolset(AbstractToolset[Any]):
    """Makes each run an agent of the palette.

    Args:
        toolsets: Your own, to be hidden and searched like the runtime's tools.
        fixed: Never change the tool list; reach what a search finds through `tool_call`.
        setup: Called with each run's agent before its first step, to restrict or equip it.
    """

    def __init__(
        self,
        palette: Palette,
        *,
        toolsets: Sequence[AbstractToolset[Any]] = (),
        fixed: bool = False,
        setup: Setup | None = None,
    ) -> None:
        self._options = Options(palette, fixed, setup)
        self._own = CombinedToolset([*toolsets])

    @property
    def id(self) -> str:
        return "palette"

    async def for_run(self, ctx: RunContext[Any]) -> AbstractToolset[Any]:
        outer = get_current_run_context()
        enclosing = _runs.get(outer.run_id) if outer and outer.tool_call_id else None
        return _RunToolset(self._options, await self._own.for_run(ctx), enclosing)

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {}  # outside a run there is no agent

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        raise ToolFailed(f"{name} can be called only during a run.")


class _RunToolset(AbstractToolset[Any]):
    def __init__(self, options: Options, own: AbstractToolset[Any], enclosing: Run | None) -> None:
        self._options = options
        self._own = own
        self._enclosing = enclosing
        self._own_tools: dict[str, ToolsetTool[Any]] = {}
        self._run: Run | None = None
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
        run = self._run or await self._step(ctx)
        own = await self._own.get_instructions(ctx) or []
        return [*filter(None, [run.instructions]), *(own if isinstance(own, list) else [own])]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        run = await self._step(ctx)
        tools = {schema.name: self._declare(schema, ctx) for schema in run.schemas()}
        # The framework refuses a hidden tool for us, but would end the run at the second guess.
        for name in [*ctx.retries]:
            if name not in tools and run.answers_for(name):
                del ctx.retries[name]
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        run = self._run or await self._step(ctx)
        answer = await run.call(
            name, tool_args, lambda call, direct: self._run_own(call, direct, ctx), _value
        )
        if not answer.native and answer.result.is_error:
            raise ToolFailed(answer.result.text)
        returned = answer.native[0] if answer.native else text_or_blocks(answer.result, _block)
        if isinstance(returned, ToolReturn):
            return returned
        return ToolReturn(returned, metadata=run.record())

    async def _step(self, ctx: RunContext[Any]) -> Run:
        self._own_tools = await self._own.get_tools(ctx)
        lent = [
            ToolSchema(
                name=name, description=d.description or "", parameters=d.parameters_json_schema
            )
            for name, tool in self._own_tools.items()
            for d in [tool.tool_def]
        ]
        if self._run:
            self._run.lender.lend(lent)
            return self._run
        history = [getattr(part, "metadata", None) for m in ctx.messages for part in m.parts]
        name = ctx.agent.name if ctx.agent else None
        self._run = _runs[ctx.run_id] = Run(self._options, name, self._enclosing, lent, history)
        self._undo.callback(_runs.pop, ctx.run_id, None)
        self._undo.callback(self._run.close)
        return self._run

    def _declare(self, schema: ToolSchema, ctx: RunContext[Any]) -> ToolsetTool[Any]:
        own = self._own_tools.get(schema.name)
        definition = replace(
            own.tool_def if own else ToolDefinition(name=schema.name, strict=False),
            description=schema.description,
            parameters_json_schema=schema.parameters,
            kind="function",
            defer_loading=False,
        )
        retries = own.max_retries if own else ctx.max_retries
        return ToolsetTool(
            toolset=self, tool_def=definition, max_retries=retries, args_validator=_UNCHECKED
        )

    async def _run_own(self, call: ToolCall, direct: bool, ctx: RunContext[Any]) -> Any:
        tool = self._own_tools[call.name]
        ctx = replace(
            ctx, tool_name=call.name, tool_call_approved=direct and ctx.tool_call_approved
        )
        try:
            arguments = tool.args_validator.validate_json(
                to_json(call.arguments), context=ctx.validation_context
            )
        except ValidationError as error:
            raise ModelRetry(f"Invalid arguments: {problems(error)}") from error
        if tool.args_validator_func and isawaitable(
            checked := tool.args_validator_func(ctx, **arguments)
        ):
            await checked
        if tool.tool_def.kind == "external":
            raise CallDeferred
        if tool.tool_def.kind == "unapproved" and not ctx.tool_call_approved:
            raise ApprovalRequired
        return await self._own.call_tool(call.name, arguments, ctx, tool)


def _value(returned: Any) -> Any:
    return returned.return_value if isinstance(returned, ToolReturn) else returned


def _block(part: TextContent | ImageContent) -> str | BinaryContent:
    if part.type == "text":
        return part.text
    return BinaryContent(base64.b64decode(part.data), media_type=part.mime_type)
