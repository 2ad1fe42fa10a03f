"""The model's boundary, which a capability can reach and a toolset cannot."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import InstructionPart, ModelResponse, RunContext, ToolCallPart
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset

from palette import Palette
from palette.hosts import TOOL_CALL, Parent, Setup, Tenant, as_sent, refusal_for
from palette.hosts.pydantic_ai.run_toolset import RUNS, TOOLSET_ID, definition
from palette.hosts.pydantic_ai.toolset import PaletteToolset

_WORDS = "palette_calls"


class PaletteCapability(AbstractCapability[Any]):
    """Makes each run of a Pydantic AI agent an agent of the palette. Its `deps` are the context.

    Args:
        palette: The palette.
        toolsets: Your own, to be hidden and searched like the runtime's tools.
        fixed: Never change the tool list, and reach what a search finds through `tool_call`.
        setup: Called with each run's agent before its first step, to restrict or equip it.
        parent: The agent to put runs under, or a function that gives it for a run's `deps`.
        tenant: The tenant of each run, or a function that gives it for the context.
        programs: Patterns of the runtime's tools that Code Mode programs may call.
    """

    def __init__(
        self,
        palette: Palette,
        *,
        toolsets: Sequence[AbstractToolset[Any]] = (),
        fixed: bool = False,
        setup: Setup | None = None,
        parent: Parent | None = None,
        tenant: Tenant | None = None,
        programs: Sequence[str] | None = None,
    ) -> None:
        self._toolset = PaletteToolset(
            palette, toolsets=toolsets, setup=setup, parent=parent, tenant=tenant, programs=programs
        )
        self._toolset.adapter.fixed, self._toolset.has_boundary = fixed, True

    def get_toolset(self) -> AbstractToolset[Any]:
        return self._toolset

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost", wrapped_by=[AbstractCapability])

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if (run := RUNS.get(ctx.run_id)) is None:  # `agent.override` has replaced our toolset
            return request_context
        parameters = request_context.model_request_parameters
        for each in parameters.function_tools:
            is_known = each.name == TOOL_CALL or run.boundary.permits(each.name)
            if each.toolset_id == TOOLSET_ID and not is_known:
                raise UserError(
                    f"{each.name!r} is a tool of PaletteCapability under another name, by which no "
                    "search finds it. Rename your toolsets before you give them to the capability."
                )
        outputs = parameters.output_tools
        definitions = {each.name: each for each in (*parameters.function_tools, *outputs)}
        choice: Any = (request_context.model_settings or {}).get("tool_choice")
        required = choice if isinstance(choice, list) else getattr(choice, "function_tools", ())
        shown = run.boundary.declare(definitions, definition, required)
        guide = [InstructionPart(text) for text in [run.session.instructions] if text]
        parameters = replace(
            parameters,
            function_tools=[each for each in shown if each not in outputs],
            instruction_parts=[*(parameters.instruction_parts or ()), *guide] or None,
        )
        messages = _as_sent(request_context.messages)
        return replace(request_context, messages=messages, model_request_parameters=parameters)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        parts: list[Any] = [*response.parts]
        stored = {}
        for at, part in enumerate(parts):
            if part.part_kind == "tool-call" and ctx.run_id in RUNS:
                refusal = refusal_for(response.finish_reason, part is response.tool_calls[-1])
                real = RUNS[ctx.run_id].boundary.real_call(part.tool_name, part.args, refusal)
                if real.words:
                    parts[at] = replace(part, tool_name=real.name, args=real.arguments)
                    stored[part.tool_call_id] = real.words
        if not stored:
            return response
        return replace(
            response, parts=parts, metadata={**(response.metadata or {}), _WORDS: stored}
        )


def _as_sent(messages: Sequence[Any]) -> list[Any]:
    restored: list[Any] = []
    stored: dict[str, Any] = {}
    for message in messages:
        if isinstance(message, ModelResponse):
            stored = (message.metadata or {}).get(_WORDS, {})
        if stored:
            message = replace(message, parts=[_sent_part(part, stored) for part in message.parts])
        restored.append(message)
    return restored


def _sent_part(part: Any, stored: dict[str, Any]) -> Any:
    if (words := stored.get(getattr(part, "tool_call_id", ""))) is None:
        return part
    if isinstance(part, ToolCallPart):
        name, arguments = as_sent(part.tool_name, part.args, words)
        return replace(part, tool_name=name, args=arguments)
    return replace(part, tool_name=words["name"])
