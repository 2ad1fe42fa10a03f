"""The toolset, which gives Pydantic AI one run's tools and passes their calls to the runtime."""

import base64
from collections.abc import Collection, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Self

from pydantic import BaseModel
from pydantic_ai import (
    BinaryContent,
    DeferredToolRequests,
    ModelResponse,
    RunContext,
    ToolApproved,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    ToolReturn,
)
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    ToolFailed,
    UnexpectedModelBehavior,
    UserError,
)
from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, ToolsetTool, WrapperToolset
from pydantic_core import SchemaValidator, core_schema, to_json

from palette import ImageContent, TextContent, ToolSchema
from palette.hosts import TOOL_CALL, Adapter, Native, Run
from palette.hosts.pydantic_ai.hooks import may_see_tools
from palette.hosts.values import json_view
from palette.session import text_or_blocks

Tools = dict[str, ToolsetTool[Any]]

TOOLSET_ID = "palette"
RECORD = "palette"

_ANY_OBJECT = SchemaValidator(core_schema.dict_schema(core_schema.str_schema()))


class BetweenRuns(WrapperToolset[Any]):
    """Has no tools, but lets `async with agent` keep the hidden toolsets connected."""

    async def get_tools(self, ctx: RunContext[Any]) -> Tools:
        return {}


@dataclass
class AfterDirectTools(WrapperToolset[Any]):
    """Adds a run's tools to the agent's own, whose names they must not repeat.

    Pydantic AI lists an agent's toolsets at the same time, so `RunToolset` cannot learn those names
    as one of them.
    """

    run_toolset: "RunToolset"

    async def get_tools(self, ctx: RunContext[Any]) -> Tools:
        direct = await self.wrapped.get_tools(ctx)
        if not self.run_toolset.is_in_run:  # `agent.override` has replaced it
            return direct
        ours = await self.run_toolset.begin_step(ctx, direct.keys())
        # Pydantic AI merges them, and so reports a name that is taken.
        both = _Listed(self.wrapped, direct), _Listed(self.run_toolset, ours)
        return await CombinedToolset(both).get_tools(ctx)


@dataclass
class _Listed(WrapperToolset[Any]):
    tools: Tools

    async def get_tools(self, ctx: RunContext[Any]) -> Tools:
        return self.tools


class RunToolset(AbstractToolset[Any]):
    """The user's hidden toolsets and the runtime's tools, for one run.

    Attributes:
        run: The palette's run, from the first step on.
    """

    def __init__(self, adapter: Adapter, user_toolset: AbstractToolset[Any]) -> None:
        self._adapter, self._user_toolset = adapter, user_toolset
        self.run: Run | None = None
        self._framework_tools: Tools = {}
        self._step_tools: Tools = {}
        self.is_in_run = self._is_amending = False
        self._exit_stack = AsyncExitStack()
        self._answers: dict[str, Any] = {}
        """Pydantic AI's own dict of the answers that the run resumes with, until the run starts."""
        self._paused_again: dict[str, ToolCallPart] = {}
        self._bad_steps: dict[str, set[int]] = {}
        """By name, the steps with a bad call of a tool since its last good one."""
        self._refused: set[str] = set()
        """The calls that resume with a refusal for a sub-agent, dressed as an approval."""

    @property
    def id(self) -> str:
        return TOOLSET_ID

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        self._user_toolset = await self._user_toolset.for_run(ctx)
        return self

    async def for_run_step(self, ctx: RunContext[Any]) -> Self:
        self._user_toolset = await self._user_toolset.for_run_step(ctx)
        return self

    async def __aenter__(self) -> Self:
        await self._exit_stack.enter_async_context(self._user_toolset)
        self.is_in_run = True
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._exit_stack.aclose()

    async def get_instructions(self, ctx: RunContext[Any]) -> Any:
        return await self._user_toolset.get_instructions(ctx)

    async def get_tools(self, ctx: RunContext[Any]) -> Tools:
        return {}  # `AfterDirectTools` adds them

    async def begin_step(self, ctx: RunContext[Any], direct: Collection[str]) -> Tools:
        """Begin a step, starting the run if necessary, and return the step's tools."""
        if self._is_amending:
            return self._step_tools
        if ctx.realtime:
            raise UserError(
                "PaletteCapability cannot hide tools in a realtime session, which runs no model "
                "hooks. Give that agent the few tools that it needs directly."
            )
        tools = self._framework_tools = await self._user_toolset.get_tools(ctx)
        schemas = [_schema(name, tool.tool_def) for name, tool in tools.items()]
        run = self.run = self.run or self._start(ctx, schemas)
        await self.take_refusals(self._answers)
        # When a run resumes, the last reply's calls include the paused ones.
        last_called = [call.tool_name for call in _last_reply(ctx).tool_calls]
        needed = None if may_see_tools(ctx) else last_called
        step = run.step(schemas, direct, needed, _latest_message(ctx))
        self._step_tools = {
            name: self._prepared(run, tool)
            for name, tool in tools.items()
            # Pydantic AI is to see a name that is taken, and report the conflict.
            if step.permits(name) or name in direct
        }
        self._step_tools |= {schema.name: self._as_tool(schema, ctx) for schema in step.schemas()}
        return self._step_tools

    async def amend_step(self, ctx: RunContext[Any], names: list[str]) -> None:
        """Give Pydantic AI the tools that the model has called beside their search."""
        run, manager = self.run, ctx.tool_manager
        late = [
            n for n in names if run and n not in self._step_tools and run.current_step.permits(n)
        ]
        if not (late and run and manager and manager.tools is not None):
            return
        for name in late:
            own = self._framework_tools.get(name)
            tool = (
                self._prepared(run, own)
                if own
                else self._as_tool(run.current_step.schema(name), ctx)
            )
            self._step_tools[name] = tool
        # Its tools are wrapped by the toolsets around this one, so it has to list them again.
        self._is_amending = True
        try:
            tools = await manager.toolset.get_tools(manager.ctx or ctx)
        finally:
            self._is_amending = False
        manager.tools.update({name: tools[name] for name in late if name in tools})

    async def take_refusals(self, answers: dict[str, Any]) -> None:
        """Pass the refusals among a resumed run's answers to the runtime, and amend them."""
        if self.run is None:
            self._answers = answers
            return
        self._answers = {}
        for id, answer in answers.items():
            if not isinstance(answer, ToolDenied):
                continue
            if used := await self.run.approvals.refuse(id, answer.message):
                answers[id] = ToolDenied(used.text)
            elif self.run.approvals.paused(id):  # its handler must go on, and get the refusal
                answers[id] = ToolApproved()
                self._refused.add(id)

    def renumber(self, requests: DeferredToolRequests) -> None:
        """Give a new id to each call that has paused again.

        Answers are keyed by the call's id, and a repeated one must not reach the next request.
        """
        for call in requests.approvals:
            if self.run and (in_history := self._paused_again.pop(old := call.tool_call_id, None)):
                call.tool_call_id = in_history.tool_call_id = self.run.approvals.new_id(old)
                requests.metadata[call.tool_call_id] = requests.metadata.pop(old, {})

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        """Run a call through the runtime. Raise `ApprovalRequired` if a guard asks for approval."""
        assert self.run
        id, framework_tool = ctx.tool_call_id or "", self._framework_tools.get(name)
        arguments = as_json(tool_args, tool.tool_def, _call_of(ctx))
        is_resumed = ctx.tool_call_approved
        answers_guard = (
            is_resumed and id not in self._refused and self.run.approvals.answer(id, True)
        )
        self._refused.discard(id)
        if name != TOOL_CALL:  # a malformed call, which names no tool, counts under `tool_call`
            self._bad_steps.pop(name, None)
            self._bad_steps.pop(TOOL_CALL, None)
        # An approval for a guard must not count as the answer to a question that the tool has yet
        # to ask. It does cover a tool that always requires approval (kind "unapproved").
        if answers_guard and tool.tool_def.kind != "unapproved":
            ctx = replace(ctx, tool_call_approved=False)

        returned = None

        async def run_framework_tool(given: Any) -> Any:
            nonlocal returned
            # Pydantic AI's kind "external" means that the host runs it. It is not `Tool.external`.
            if framework_tool is None or framework_tool.tool_def.kind == "external":
                raise CallDeferred
            values = tool_args
            if given is not arguments:
                validate = framework_tool.args_validator.validate_json
                values = validate(to_json(given), context=ctx.validation_context)
            returned = await self._user_toolset.call_tool(name, values, ctx, framework_tool)
            return returned

        try:
            result = await self.run.call(
                name, arguments, id, run_framework_tool if framework_tool else None, _value
            )
            if not isinstance(result, Native) and result.pending:
                shown = result.pending.model_dump(include={"name", "arguments", "reason"})
                raise ApprovalRequired(shown)
        except (ApprovalRequired, CallDeferred):
            if call := _call_of(ctx):
                if is_resumed and self.run.approvals.paused(id):
                    self._paused_again[id] = call
                store_with_call(call, self.run)
            raise
        if isinstance(result, Native):
            return result.value
        if result.is_error:
            if name == TOOL_CALL and result.error_code != "not_unlocked":
                self._count_bad_call(tool_args, ctx)
            raise ToolFailed(result.text)
        if isinstance(returned, ToolReturn) and result.text.startswith(
            f"{returned.return_value}\n"
        ):
            # Only the definitions of newly unlocked tools were appended, so keep its other fields.
            return replace(returned, return_value=result.text)
        return ToolReturn(text_or_blocks(result, _block), metadata={RECORD: self.run.record()})

    def _count_bad_call(self, refused: dict[str, Any], ctx: RunContext[Any]) -> None:
        """Apply `retries` to a call of an unknown tool, or one that was malformed or cut off.

        Pydantic AI sees all of these as `tool_call`, so it cannot count them by name itself.
        """
        name = str(refused.get("name"))
        if self.run and self.run.current_step.search_for(name) is not None:
            return  # it only came too early
        steps = self._bad_steps.setdefault(name, set())
        steps.add(ctx.run_step)
        if len(steps) > ctx.max_retries:
            raise UnexpectedModelBehavior(
                f"Tool {name!r} exceeded max retries count of {ctx.max_retries}"
            )

    def _start(self, ctx: RunContext[Any], tools: list[ToolSchema]) -> Run:
        """Start the run from the records and calls in the message history."""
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
        self._exit_stack.callback(run.close)
        return run

    def _prepared(self, run: Run, tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
        """Return a framework tool, changed only if it would bypass `tool_search` or the guards."""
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
        toolset_id=TOOLSET_ID,  # else Pydantic AI copies each definition at each step, to set it
    )


def store_with_call(call: ToolCallPart, run: Run) -> None:
    """Put the record into the history's own call, which the host stores and resumes from.

    It goes into `provider_details`, the only field that a chat UI sends back.
    """
    call.provider_details = {**(call.provider_details or {}), RECORD: run.record()}


def as_json(values: dict[str, Any], tool: ToolDefinition, call: ToolCallPart | None) -> Any:
    """Return validated arguments as JSON, in the shape of the tool's schema.

    If a tool's only parameter is a model or a dataclass, the schema has its fields at the top
    level.
    """
    plain = json_view(values)
    lazy = [name for name, value in values.items() if isinstance(value, Iterator)]
    if lazy and call:  # reading an iterator would drain it, so guards get what the model sent
        plain |= {name: items for name, items in call.args_as_dict().items() if name in lazy}
    if len(values) == 1:
        [(name, value)] = values.items()
        is_model = isinstance(value, BaseModel) or is_dataclass(value)
        if is_model and name not in tool.parameters_json_schema.get("properties", {}):
            return plain[name]
    return plain


def _schema(name: str, tool: ToolDefinition) -> ToolSchema:
    return ToolSchema(
        name=name, description=tool.description or "", parameters=tool.parameters_json_schema
    )


def _latest_message(ctx: RunContext[Any]) -> str:
    parts = (part for message in reversed(ctx.messages) for part in reversed(message.parts))
    prompts = (part.content for part in parts if part.part_kind == "user-prompt")
    content = ctx.prompt or next(prompts, "")
    return (
        content if isinstance(content, str) else " ".join(c for c in content if isinstance(c, str))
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
