"""The capability, which rewrites the requests to the model and the model's replies."""

from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, Self

from pydantic_ai import (
    CallToolsNode,
    DeferredToolRequests,
    InstructionPart,
    ModelResponse,
    RunContext,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, UserError
from pydantic_ai.messages import PartDeltaEvent, PartEndEvent, PartStartEvent
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, WrapperToolset
from pydantic_graph import End

from palette import Palette
from palette.hosts import TOOL_CALL, Adapter, Parent, Run, Setup, Tenant, refusal_for
from palette.hosts.pydantic_ai.toolset import (
    RECORD,
    TOOLSET_ID,
    AfterDirectTools,
    BetweenRuns,
    RunToolset,
    as_json,
    definition,
    store_with_call,
)


class PaletteCapability(AbstractCapability[Any]):
    """Adds tool discovery to a Pydantic AI agent. Each run becomes an agent of the palette.

    `call.context` is the run's `deps`.

    Args:
        palette: The palette.
        toolsets: Your own toolsets, to be hidden and searched like the runtime's tools.
        fixed: Never change the tool list, which preserves the prompt cache. The model calls found
            tools through `tool_call`. If false, each unlock adds to the list.
        small_model: For a model that cannot drive a search. The list grows, there is no catalog,
            and each message of the user is searched before the model sees it.
        setup: Called with each run's agent before its first step, to add restrictions or tools.
        parent: The parent of each run's agent, or a function that returns it for a run's `deps`.
        tenant: The tenant of each run, or a function that returns it for the context.
        programs: Patterns of the runtime's tools that Code Mode programs may call.
    """

    def __init__(
        self,
        palette: Palette,
        *,
        toolsets: Sequence[AbstractToolset[Any]] = (),
        fixed: bool = True,
        small_model: bool = False,
        setup: Setup | None = None,
        parent: Parent | None = None,
        tenant: Tenant | None = None,
        programs: Sequence[str] | None = None,
    ) -> None:
        pauses = ApprovalRequired, CallDeferred
        self._adapter = Adapter(
            palette, fixed, setup, parent, programs, pauses, tenant=tenant, small_model=small_model
        )
        self._user_toolset = toolsets[0] if len(toolsets) == 1 else CombinedToolset([*toolsets])
        self._toolset: RunToolset | None = None
        self._is_streamed = False

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        """Return a copy for one run. State cannot be keyed by run id, which a host may repeat."""
        run_copy = copy(self)
        run_copy._toolset = RunToolset(self._adapter, self._user_toolset)  # noqa: SLF001
        return run_copy

    def get_toolset(self) -> AbstractToolset[Any] | None:
        return self._toolset or BetweenRuns(self._user_toolset)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return _with_run_tools(toolset, self._toolset) if self._toolset else None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost", wrapped_by=[AbstractCapability])

    def durable_unsupported_reason(self, spec: Any) -> str:
        return (
            "its hidden tools would run in workflow code, and again at each replay. Give this "
            "agent its toolsets directly"
        )

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        """Let the toolset see the answers with which a run resumes, as a refusal calls no tool."""
        if self._toolset and isinstance(node, CallToolsNode) and node.tool_call_results:
            await self._toolset.take_refusals(node.tool_call_results)
        return node

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        """Let the toolset see the requests with which a run ends."""
        output = result.data.output if isinstance(result, End) else None
        if self._toolset and isinstance(output, DeferredToolRequests):
            self._toolset.renumber(output)
        return result

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Reduce the request's tools, add the instructions, and rewrite the history."""
        if (run := self._run) is None:
            return request_context
        parameters = request_context.model_request_parameters
        for each in parameters.function_tools:
            is_known = each.name == TOOL_CALL or run.current_step.permits(each.name)
            if each.toolset_id == TOOLSET_ID and not is_known:
                raise UserError(
                    f"{each.name!r} is a tool of PaletteCapability under another name, by which no "
                    "search finds it. Rename your toolsets before you give them to the capability."
                )
        outputs = parameters.output_tools
        definitions = {each.name: each for each in (*parameters.function_tools, *outputs)}
        choice: Any = (request_context.model_settings or {}).get("tool_choice")
        required = choice if isinstance(choice, list) else getattr(choice, "function_tools", ())
        shown = run.current_step.declare(definitions, definition, required)
        instructions = run.session.instructions
        guide = [InstructionPart(instructions)] if instructions else []
        # The cache mark goes on the last static part, and expects those to come first.
        parts = InstructionPart.sorted([*(parameters.instruction_parts or ()), *guide])
        parameters = replace(
            parameters,
            function_tools=[each for each in shown if each not in outputs],
            instruction_parts=parts or None,
        )
        messages = _as_sent(request_context.messages, run)
        run.announce_request(
            lambda: (
                [[each.name, each.description, each.parameters_json_schema] for each in shown],
                [each.content for each in parts],
                [[*map(_sent_fields, message.parts)] for message in messages],
            )
        )
        return replace(request_context, messages=messages, model_request_parameters=parameters)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        """Turn the reply's calls into real calls, and store the record with the reply."""
        if (run := self._run) is None:
            return response
        parts: list[Any] = [*response.parts]
        for at, part in enumerate(parts):
            if part.part_kind == "tool-call":
                refusal = refusal_for(response.finish_reason, part is response.tool_calls[-1])
                real = run.current_step.real_call(part.tool_name, part.args, refusal)
                # `run_stream` runs its last calls from the stream's own parts, not from the result.
                parts[at] = part if self._is_streamed else copy(part)
                parts[at].tool_name, parts[at].args = real.name, real.arguments
        assert self._toolset
        await self._toolset.amend_step(
            ctx, [p.tool_name for p in parts if p.part_kind == "tool-call"]
        )
        # Each reply has the record, so that it survives whichever messages a host keeps.
        record = run.record()
        if self._is_streamed and "catalog" in record:  # `run_stream` drops its last reply's record
            request = next(m for m in reversed(ctx.messages) if m.kind == "request")
            request.metadata = {**(request.metadata or {}), RECORD: record}
            record = run.record()
        metadata = {**(response.metadata or {}), RECORD: record}
        return replace(response, parts=parts, metadata=metadata)

    @property
    def has_wrap_run_event_stream(self) -> bool:
        return False  # True would make every run stream, whether the user asked for that or not

    async def wrap_run_event_stream(
        self, ctx: RunContext[Any], *, stream: AsyncIterable[Any]
    ) -> AsyncIterator[Any]:
        """Buffer a call of `tool_call` until it is complete, and then stream the real call."""
        self._is_streamed = True
        buffered: dict[int, PartStartEvent] = {}
        async for event in super().wrap_run_event_stream(ctx, stream=stream):
            if isinstance(event, PartStartEvent) and _is_wrapped(event.part):
                buffered[event.index] = event
            elif isinstance(event, PartEndEvent) and event.index in buffered and self._run:
                part = _unwrapped(event.part, self._run)
                yield replace(buffered.pop(event.index), part=part)
                yield replace(event, part=part)
            elif not (isinstance(event, PartDeltaEvent) and event.index in buffered):
                yield event

    async def after_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: dict[str, Any]
    ) -> dict[str, Any]:
        """In a streamed run, ask the guards early, and store the record with a pending call.

        A chat UI receives each call only once, before the call runs.
        """
        run, name, id = self._run, call.tool_name, call.tool_call_id
        if run is None or not self._is_streamed or not run.current_step.permits(name):
            return args
        is_new = not run.approvals.has_request(id)
        if is_new and await run.pending(name, as_json(args, tool_def, call), id):
            store_with_call(call, run)
        return args

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, args: Any, handler: Any, **_: Any
    ) -> Any:
        """Make a run that starts in any of the agent's tools a child of this run."""
        with self._run.enter() if self._run else nullcontext():
            return await handler(args)

    @property
    def _run(self) -> Run | None:
        """The run, or None if `agent.override` has replaced this capability's toolset."""
        return self._toolset.run if self._toolset else None


def _with_run_tools(toolset: AbstractToolset[Any], ours: RunToolset) -> AbstractToolset[Any]:
    """Insert the run's tools below every wrapper, so that `prepare_tools` hooks see them."""
    if isinstance(toolset, WrapperToolset):
        return replace(toolset, wrapped=_with_run_tools(toolset.wrapped, ours))
    return AfterDirectTools(toolset, ours)


def _sent_fields(part: Any) -> list[Any]:
    return [
        getattr(part, field, None) for field in ("tool_call_id", "tool_name", "args", "content")
    ]


def _is_wrapped(part: Any) -> bool:
    return isinstance(part, ToolCallPart) and part.tool_name == TOOL_CALL


def _unwrapped(part: Any, run: Run) -> Any:
    name, arguments = run.session.resolve(part.tool_name, part.args)
    return replace(part, tool_name=name, args=arguments)


def _as_sent(messages: Sequence[Any], run: Run) -> list[Any]:
    """Return the history for the model: with its original calls, and with long results cut."""
    step, original_id = run.current_step, run.approvals.original_id
    sent_names: dict[tuple[str, str], str] = {}

    def as_sent(part: Any) -> Any:
        if part.part_kind == "tool-call":
            name, arguments = step.as_sent(part.tool_name, part.args)
            sent_names[part.tool_call_id, part.tool_name] = name
            return replace(
                part, tool_name=name, args=arguments, tool_call_id=original_id(part.tool_call_id)
            )
        if part.part_kind not in ("tool-return", "retry-prompt") or not part.tool_name:
            return part
        name = sent_names.get((part.tool_call_id, part.tool_name), part.tool_name)
        content = part.content
        if isinstance(part, ToolReturnPart):
            content = step.result_as_sent(part.tool_name, part.tool_call_id, content)
        return replace(
            part, tool_name=name, content=content, tool_call_id=original_id(part.tool_call_id)
        )

    return [replace(message, parts=[*map(as_sent, message.parts)]) for message in messages]
