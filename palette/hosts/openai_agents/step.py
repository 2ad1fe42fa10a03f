"""Builds the SDK's tools for one step of one run, and passes their calls to the runtime.

The SDK's only hooks around a call are fields of the tool. So if a guard, a wrapper or an
`is_enabled` function applies to a framework tool, the SDK gets a copy of the tool with those fields
extended. It also gets a copy of a tool that is forbidden or has `defer_loading`. Otherwise it gets
the tool itself.
"""

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from inspect import isawaitable
from itertools import takewhile
from typing import Any

import agents
from agents import FunctionTool, ToolGuardrailFunctionOutput
from agents.tool import maybe_invoke_function_tool_failure_error_function
from agents.tool_context import ToolContext

from palette import ImageContent, Palette, TextContent, ToolResult, ToolSchema
from palette.hosts import TOOL_CALL, TOOL_SEARCH, Native, Run
from palette.hosts.openai_agents.answers import STANDING_APPROVAL_NOTE, Answers
from palette.hosts.openai_agents.hooks import ORIGINAL
from palette.hosts.stand_in import StandIn
from palette.session import text_or_blocks

_IS_DISCOVERY = "palette_discovery"
_SDK_FAILURE = agents.default_tool_error_function(agents.RunContextWrapper(None), Exception())
"""The output of a failed call, unless the tool has its own `failure_error_function`."""


class _Invoker(StandIn):
    """A proxy for a tool's invoker, which sends the call through the runtime.

    Only with its own invoker does the SDK check that a conditional approval saw the real arguments.
    """

    def __init__(self, original: Any, invoke: Callable[..., Awaitable[Any]]) -> None:
        super().__init__(original)
        self._invoke = invoke

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        return await self._invoke(context, arguments)

    def __agents_bind_function_tool__(self, tool: FunctionTool) -> "_Invoker":
        return self  # the original's method would give a copy of the tool a way round the runtime


class StepTools:
    """The runtime tools and framework tools of one step, as the SDK's `FunctionTool`s."""

    def __init__(
        self,
        run: Run,
        palette: Palette,
        framework_tools: dict[str, FunctionTool],
        context: agents.RunContextWrapper[Any],
        answers: Answers,
    ) -> None:
        self.run, self._palette, self._framework_tools = run, palette, framework_tools
        self._context, self._answers = context, answers
        self._is_wrapped = run.agent.alive and palette.runtime.is_wrapped(run.agent)
        self._has_hooks = run.has_hooks
        self.tools: dict[str, FunctionTool] = {}
        self._paused_calls: set[str] = set()

    def __deepcopy__(self, memo: dict[int, Any]) -> "StepTools":
        return self  # a copy of one of its tools must call the same run

    def build_tools(
        self, schemas: list[ToolSchema], others: set[str], needed: list[str] | None, message: str
    ) -> list[FunctionTool]:
        """Return the step's tools. The arguments are those of `Run.step`."""
        if needed is not None:
            needed = [
                *needed,
                *(name for name, tool in self._framework_tools.items() if tool.name in needed),
            ]
        step = self.run.step(schemas, others, needed, message)
        self.tools = {schema.name: self.convert(schema) for schema in step.schemas()}
        for name, tool in self._framework_tools.items():
            # A paused call may be for a tool that has been forbidden since. It needs its refusal.
            is_permitted = step.permits(name)
            if name not in others and (is_permitted or needed is None or name in needed):
                self.tools[name] = self._prepared(name, tool)
        for name in self.run.approvals.open_tools():
            self._pause_for_approvals(name)
        return [*self.tools.values()]

    def add(self, name: str) -> FunctionTool:
        """Add to the step a tool that the model has called beside its search, and return it."""
        own = self._framework_tools.get(name)
        tool = (
            self._prepared(name, own) if own else self.convert(self.run.current_step.schema(name))
        )
        return self.tools.setdefault(name, tool)

    def _prepared(self, name: str, tool: FunctionTool) -> FunctionTool:
        is_permitted = self.run.current_step.permits(name)
        needs_check = self._has_hooks or not is_permitted or callable(tool.is_enabled)
        # The copy also clears `defer_loading`, because the SDK's own search is not used.
        return self._guarded(name, tool) if needs_check or tool.defer_loading else tool

    def convert(self, schema: ToolSchema) -> FunctionTool:
        """Return a `FunctionTool` that passes its calls to the runtime."""
        invoke = partial(self._invoke, schema.name)
        is_strict = False  # that mode rejects many real schemas
        tool = FunctionTool(schema.name, schema.description, schema.parameters, invoke, is_strict)
        setattr(tool, _IS_DISCOVERY, schema.name in (TOOL_SEARCH, TOOL_CALL))
        return tool

    def definitions(self, tools: list[Any]) -> dict[str, Any]:
        """Key a request's tools by the runtime's names for them."""
        names_by_id = {id(tool): name for name, tool in self.tools.items()}
        named = {}
        for at, tool in enumerate(tools):
            name = names_by_id.get(id(tool), tool.name)
            if name != tool.name:
                tool = self.convert(
                    ToolSchema(
                        name=name, description=tool.description, parameters=tool.params_json_schema
                    )
                )
            named[f"{name} {at}" if name in named else name] = tool  # hosted tools share names
        return named

    def is_unknown(self, name: str) -> bool:
        """Tell whether a name is no tool of this run, not even a hidden one."""
        real, palette = self.run.session.real_name(name, None), self._palette
        with palette.runtime.batch():
            may_hide = palette.loaded and self.run.agent.alive
            is_hidden = may_hide and palette.explain(self.run.agent, real).status == "hidden"
        return not (is_hidden or self.run.current_step.permits(real))

    def name_of(self, namespace: str | None, name: str) -> str | None:
        """Return the runtime's name for the tool with this SDK namespace and name, or None."""
        for candidate in (f"mcp__{namespace}__{name}", name):
            if candidate in self.tools and namespace_of(self.tools[candidate]) == namespace:
                return candidate
        return None

    async def ask_guards(self, name: str, arguments: str, id: str) -> None:
        """Ask the guards early, because the SDK must know of a pause before a call starts."""
        if name in self.tools and await self.run.pending(name, arguments, id):
            self._pause_for_approvals(name)

    def report(self, history: list[Any]) -> None:
        """Report the framework tool calls whose outputs are at the end of the history."""
        items = [item for item in history if isinstance(item, dict)]
        last = takewhile(lambda item: item.get("type") == "function_call_output", reversed(items))
        outputs = {item["call_id"]: item["output"] for item in last}
        for call in (item for item in reversed(items) if item.get("type") == "function_call"):
            output = outputs.pop(call["call_id"], None)
            name = self.name_of(call.get("namespace"), call["name"])
            if output is not None and name in self._framework_tools and not self._is_wrapped:
                id, arguments = call["call_id"], _decoded(call["arguments"])
                self.run.report(name, arguments, id, self._outcome(name, id, output))

    def _outcome(self, name: str, id: str, output: Any) -> Any:
        """The SDK stores a rejection or a failure as an ordinary output, so tell them apart."""
        if self._context.is_tool_approved(self._framework_tools[name].qualified_name, id) is False:
            return ToolResult.error("denied", str(output))
        if isinstance(output, str) and output == _SDK_FAILURE:
            return ToolResult.error("failed", output)
        return output

    def _guarded(self, name: str, tool: FunctionTool) -> FunctionTool:
        """Return a copy of a framework tool whose calls pass the runtime's guards and wrappers."""

        async def check_call(data: agents.ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
            context = data.context
            if not await is_enabled(tool, context, data.agent):
                raise agents.ModelBehaviorError(f"Tool {tool.name} is currently disabled.")
            id, arguments = context.tool_call_id, _decoded(context.tool_arguments)
            is_unanswered = context.is_tool_approved(context.qualified_tool_name, id) is None
            # The SDK may run guardrails before it pauses for approval. It runs them again
            # afterwards.
            if is_unanswered and id in self._paused_calls:
                return ToolGuardrailFunctionOutput.allow()
            self._answers.take_approval(context)
            # With wrappers, `invoke` takes the call through the runtime, which asks the guards.
            if not self._is_wrapped:
                refusal = await self.run.check(name, arguments, id)
                if refusal:
                    output = await _output_of(tool, context, refusal)
                    return ToolGuardrailFunctionOutput.reject_content(output)
            return ToolGuardrailFunctionOutput.allow()

        async def invoke(context: ToolContext[Any], text: str) -> Any:
            arguments = _decoded(text)

            def run_framework_tool(given: Any) -> Any:
                return tool.on_invoke_tool(
                    context, text if given is arguments else json.dumps(given)
                )

            result = await self.run.call(name, arguments, context.tool_call_id, run_framework_tool)
            if isinstance(result, Native):
                return result.value
            return await _output_of(tool, context, result)

        tool_copy = object.__new__(type(tool))  # copy() would check the schema again
        guardrails: list[Any] = [
            *(tool.tool_input_guardrails or ()),
            agents.ToolInputGuardrail(check_call),
        ]
        vars(tool_copy).update(vars(tool), tool_input_guardrails=guardrails, defer_loading=False)
        setattr(tool_copy, ORIGINAL, tool)
        if self._is_wrapped:
            tool_copy.on_invoke_tool = _Invoker(tool.on_invoke_tool, invoke)
        return tool_copy

    def _pause_for_approvals(self, name: str) -> None:
        """Extend a tool's `needs_approval`, so that the SDK pauses at calls a guard asked about."""
        tool = self.tools.get(name)
        if tool is None or tool is self._framework_tools.get(name):
            return
        rule = (
            self._framework_tools[name].needs_approval if name in self._framework_tools else False
        )

        async def needs_approval(context: Any, arguments: Any, id: str) -> bool:
            if self.run.approvals.waiting(id):
                self._paused_calls.add(id)
                return True
            answer = rule(context, arguments, id) if callable(rule) else rule
            return bool(await answer if isawaitable(answer) else answer)

        tool.needs_approval = needs_approval

    async def _invoke(self, name: str, context: ToolContext[Any], arguments: str) -> Any:
        self._answers.take_approval(context)
        result: Any = await self.run.call(name, _decoded(arguments), context.tool_call_id)
        return _output(result)


def is_discovery(tool: Any) -> bool:
    """Tell whether a tool is the palette's `tool_search` or `tool_call`, not a same-named tool."""
    return getattr(tool, _IS_DISCOVERY, False)


def by_name(tools: Iterable[FunctionTool]) -> dict[str, FunctionTool]:
    """Key tools by their runtime names. A name in two namespaces becomes `mcp__<space>__<name>`."""
    tools = [*tools]
    counts = Counter(tool.name for tool in tools)
    named = {}
    for tool in tools:
        namespace = namespace_of(tool)
        is_ambiguous = namespace and counts[tool.name] > 1
        named[f"mcp__{namespace}__{tool.name}" if is_ambiguous else tool.name] = tool
    return named


async def is_enabled(tool: FunctionTool, context: Any, agent: Any) -> bool:
    rule = tool.is_enabled
    answer = rule(context, agent) if callable(rule) else rule
    return bool(await answer if isawaitable(answer) else answer)


def namespace_of(tool: FunctionTool) -> str | None:
    return tool.qualified_name.removesuffix(tool.name).removesuffix(".") or None


def _decoded(arguments: str) -> Any:
    with suppress(ValueError):
        return json.loads(arguments or "{}")
    return arguments


async def _output_of(tool: FunctionTool, context: ToolContext[Any], result: ToolResult) -> Any:
    """Return the runtime's result for a framework tool, whose own rule handles bad arguments."""
    if result.error_code != "invalid_arguments":
        return _output(result)
    error = agents.ModelBehaviorError(f"Invalid JSON input for tool {tool.name}")
    output = await maybe_invoke_function_tool_failure_error_function(
        function_tool=tool, context=context, error=error
    )
    if output is None:
        raise error
    return output


def _output(result: ToolResult) -> Any:
    if result.pending:
        return f"{result.text} {STANDING_APPROVAL_NOTE}"
    return text_or_blocks(result, _block)


def _block(part: TextContent | ImageContent) -> Any:
    if part.type == "text":
        return agents.ToolOutputText(text=part.text)
    return agents.ToolOutputImage(image_url=f"data:{part.mime_type};base64,{part.data}")
