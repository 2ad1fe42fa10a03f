"""Our tools as the SDK's function tools.

The SDK cannot be asked to make a second call under the real name, so its policy is applied here.
"""

import json
from copy import copy
from functools import partial
from typing import Any

import agents
from agents import FunctionTool
from agents.tool import invoke_function_tool
from agents.tool_context import ToolContext
from agents.util._approvals import (  # they know the SDK's own rules
    evaluate_function_tool_approval,
    parse_function_tool_arguments,
)

from palette.hosts import Framework, NativeResult, Run
from palette.hosts.openai_agents.runner import Runs
from palette.runtime import ImageContent, TextContent, ToolCall, ToolSchema
from palette.session import TOOL_CALL, refusal_for, text_or_blocks

_TRIPWIRES = (
    agents.ToolInputGuardrailTripwireTriggered,
    agents.ToolOutputGuardrailTripwireTriggered,
)


class Tools:
    """The palette's tools for one step of one run."""

    def __init__(self, agent: Any, run: Run, own: dict[str, FunctionTool], runs: Runs) -> None:
        self._agent, self._run, self._own = agent, run, own
        self._hooks = [*filter(None, [runs.hooks, agent.hooks])]
        self._runs = runs

    def declare(self, schema: ToolSchema) -> FunctionTool:
        if own := self._own.get(schema.name):
            tool = copy(own)  # with its guardrails, which the SDK then applies itself
            tool.timeout_seconds, tool.defer_loading = None, False
        else:  # strict mode rejects many real schemas
            tool = FunctionTool(
                schema.name, schema.description, schema.parameters, self._invoke, False
            )
        tool.on_invoke_tool = self._invoke
        tool.needs_approval = partial(self._needs_approval, schema.name)
        return tool

    async def _needs_approval(self, name: str, context: Any, arguments: Any, id: str) -> bool:
        if pending := await self._run.session.pending(name, arguments, id):
            self._runs.pending[id] = pending
            return True
        name, arguments = self._run.session.resolve(name, arguments)
        return await self._own_rule_asks(name, context, arguments, id)

    async def _own_rule_asks(self, name: str, context: Any, arguments: Any, id: str) -> bool:
        if name not in self._own or self._own[name].needs_approval is False:
            return False
        asked = await evaluate_function_tool_approval(
            self._own[name], context, json.dumps(arguments), id
        )
        return asked.outcome != "invoke"

    async def _invoke(self, context: ToolContext[Any], sent: str) -> Any:
        called, id = context.tool_name, context.tool_call_id
        if refusal := refusal_for(context.tool_call and context.tool_call.status):
            return refusal.text
        approved = context.is_tool_approved(called, id) is True
        if parse_function_tool_arguments(sent) is None:
            # The runner has approved this unseen, so it may run only if it needs no approval.
            if sent.strip() or await self._needs_approval(called, context, {}, id):
                return "The arguments must be a JSON object, such as {}. Call again."
            sent, approved = "{}", False
        name, arguments = self._run.session.resolve(called, sent)
        if name in (called, TOOL_CALL):
            return await self._answer(context, called, sent, approved)
        if called == TOOL_CALL and context.is_tool_approved(TOOL_CALL, f"not {id}"):
            approved = False  # "always approve" was said of one tool, not of all behind tool_call
        return await self._dispatch(context, name, arguments, id, approved)

    async def _answer(self, context: ToolContext[Any], name: str, sent: Any, approved: bool) -> Any:
        async def run_tool(call: ToolCall) -> Any:
            given = json.dumps(call.arguments)
            if call.id != context.tool_call_id and await self._own_rule_asks(
                call.name, context, call.arguments, call.id
            ):
                raise PermissionError("it needs approval")
            return await invoke_function_tool(
                function_tool=self._own[call.name], context=context, arguments=given
            )

        def dispatch(call: ToolCall) -> Any:
            return self._dispatch(context, call.name, call.arguments, call.id, approved=False)

        framework = Framework(run_tool, dispatch, lambda output: output, fatal=_TRIPWIRES)
        result = await self._run.call(name, sent, framework, context.tool_call_id, approved)
        return (
            result.unwrap() if isinstance(result, NativeResult) else text_or_blocks(result, _block)
        )

    async def _dispatch(
        self, outer: ToolContext[Any], name: str, arguments: Any, id: str, approved: bool
    ) -> Any:
        """Make the call as the SDK would under its real name: approval, guardrails and hooks."""
        is_outer, tool = id == outer.tool_call_id, self.declare(self._run.schema(name))
        standing = outer.is_tool_approved(name, id)
        if standing is False or (
            not (approved or standing) and await self._own_rule_asks(name, outer, arguments, id)
        ):
            refusal = f"{name!r} needs an approval of this very call, and has none."
            if is_outer:
                return refusal
            raise PermissionError(refusal)
        context = ToolContext.from_agent_context(
            outer,
            id,
            outer.tool_call if is_outer else None,
            tool_name=name,
            tool_arguments=json.dumps(arguments),
        )
        for before in tool.tool_input_guardrails or ():
            verdict = await before.run(agents.ToolInputGuardrailData(context, self._agent))
            if verdict.behavior["type"] == "raise_exception":
                raise agents.ToolInputGuardrailTripwireTriggered(before, verdict)
            if verdict.behavior["type"] == "reject_content":
                return verdict.behavior["message"]
        for hooks in self._hooks:
            await hooks.on_tool_start(context, self._agent, tool)
        self._runs.real_tools[id] = tool
        output = await self._answer(context, name, arguments, approved)
        for after in tool.tool_output_guardrails or ():
            verdict = await after.run(agents.ToolOutputGuardrailData(context, self._agent, output))
            if verdict.behavior["type"] == "raise_exception":
                raise agents.ToolOutputGuardrailTripwireTriggered(after, verdict)
            if verdict.behavior["type"] == "reject_content":
                output = verdict.behavior["message"]
                break
        for hooks in self._hooks:
            await hooks.on_tool_end(context, self._agent, tool, output)
        return output


def _block(part: TextContent | ImageContent) -> Any:
    if part.type == "text":
        return agents.ToolOutputText(text=part.text)
    return agents.ToolOutputImage(image_url=f"data:{part.mime_type};base64,{part.data}")
