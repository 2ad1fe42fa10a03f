"""The ADK hooks that rewrite requests and replies, and apply guards to framework tools.

ADK runs a runner's plugins first and an agent's callbacks after them. So code that must run before
all the user's hooks is in `_FirstPlugin`, and code that must run after them is appended to the
agent's callbacks.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

from google.adk.agents.callback_context import CallbackContext
from google.adk.models import LlmRequest, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.tools import BaseTool, ToolContext
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types

from palette import ToolResult
from palette.hosts import TOOL_CALL, Step, refusal_for
from palette.hosts.adk.runs import (
    PAUSED,
    AgentRun,
    RuntimeFailure,
    RuntimeTool,
    WrappedTool,
    declaration,
)

Convert = Callable[[str, Any], tuple[str, Any]]


def attach(invocation: Any) -> None:
    """Install the adapter's plugin and callbacks, unless they are already in place."""
    plugins, agent = invocation.plugin_manager.plugins, invocation.agent
    if not any(isinstance(each, _FirstPlugin) for each in plugins):
        plugins.insert(0, _FirstPlugin("palette"))
    for field, callback in (
        ("before_model_callback", _rewrite_request),
        ("before_tool_callback", _check_call),
        ("on_tool_error_callback", _answer_failure),
    ):
        callbacks = _callbacks(agent, field)
        if callbacks[-1:] != [callback]:
            setattr(agent, field, [*(each for each in callbacks if each is not callback), callback])


def has_hooks(invocation: Any) -> bool:
    """Tell whether any of the user's hooks could see the request's tools, or add a call."""
    agent = invocation.agent
    fields = ("before_model_callback", "after_model_callback", "on_model_error_callback")
    callbacks = [
        each
        for field in fields
        for each in _callbacks(agent, field)
        if each is not _rewrite_request
    ]
    plugins = [
        each for each in invocation.plugin_manager.plugins if not isinstance(each, _FirstPlugin)
    ]
    tools = [each for each in agent.tools if isinstance(each, BaseTool | BaseToolset)]
    editors = [*filter(edits_request, tools)]
    return bool(callbacks or plugins or len(editors) > 1)  # `PaletteToolset` is one of the editors


def edits_request(tool: BaseTool | BaseToolset) -> bool:
    """Tell whether a tool or toolset may edit the request, through `process_llm_request`."""
    return type(tool).process_llm_request is not BaseTool.process_llm_request


def _callbacks(agent: Any, field: str) -> list[Any]:
    given = getattr(agent, field) or []
    return given if isinstance(given, list) else [given]


def _answer_failure(tool_context: ToolContext, error: Exception, **_: Any) -> Any:
    """Give the model a runtime tool's error, if none of the user's hooks has handled it."""
    return error.response if isinstance(error, RuntimeFailure) else None


def _rewrite_request(
    callback_context: CallbackContext, llm_request: LlmRequest
) -> LlmResponse | None:
    """Reduce the request's tools, add the instructions, and rewrite the history for the model."""
    agent_run = AgentRun.of(callback_context)
    if agent_run is None:
        return None
    agent_run.begin_step()
    if reply := agent_run.in_models_place(callback_context.session.events):
        return reply
    config, runnable = llm_request.config, llm_request.tools_dict
    agent_run.runnable = runnable
    function_groups: list[Any] = [
        t for t in config.tools or () if getattr(t, "function_declarations", None)
    ]
    declared = [each for tool in function_groups for each in tool.function_declarations]
    # ADK cannot run a tool that a callback removed from `tools_dict`, so treat it as filtered out.
    definitions = {
        d.name: d
        for d in declared
        if d.name in runnable or not agent_run.run.current_step.permits(d.name)
    }
    calling = config.tool_config and config.tool_config.function_calling_config
    required = (calling and calling.allowed_function_names) or ()
    agent_run.declare = lambda: agent_run.run.current_step.declare(
        definitions, declaration, required
    )
    shown = agent_run.declare()
    kept = [
        tool for tool in config.tools or () if not any(tool is each for each in function_groups)
    ]
    if shown:
        first = function_groups[0] if function_groups else types.Tool()
        kept.insert(0, first.model_copy(update={"function_declarations": shown}))
    config.tools = kept
    agent_run.direct_names = {
        n
        for n, t in runnable.items()
        if n not in agent_run.framework_tools and not isinstance(t, RuntimeTool)
    }
    _prepend_instructions(llm_request, agent_run.run.session.instructions)
    agent_run.record(callback_context)  # stores the catalog, even if the reply calls no tool
    contents = _with_calls(llm_request.contents, lambda *call: call)  # copies, to be edited
    contents = _without_repeats(contents, agent_run.run.approvals.original_id)
    _cut_long_results(contents, agent_run.run.current_step)
    llm_request.contents = _with_calls(contents, agent_run.run.current_step.as_sent)
    agent_run.run.announce_request(
        lambda: (
            [*map(_sent_fields, shown)],
            [config.system_instruction],
            [*map(_sent_fields, llm_request.contents)],
        )
    )
    for name in runnable.keys() & agent_run.framework_tools.keys():
        runnable[name] = agent_run.wrap_if_needed(runnable[name])
    return None


def _sent_fields(part: Any) -> Any:
    return part.model_dump(exclude_none=True)


def _prepend_instructions(request: LlmRequest, instructions: str) -> None:
    given = request.config.system_instruction
    if instructions and isinstance(given, str):
        request.config.system_instruction = "\n\n".join(filter(None, [instructions, given]))
    elif instructions:
        request.append_instructions([instructions])


async def _check_call(tool: Any, args: dict[str, Any], tool_context: ToolContext) -> Any:
    """Take a framework tool's confirmation and ask the guards. A returned value skips the tool."""
    agent_run = AgentRun.of(tool_context)
    unwrapped = getattr(tool, "original", tool)
    if agent_run is None or agent_run.framework_tools.get(tool.name) is not unwrapped:
        return None
    id = tool_context.function_call_id or ""
    agent_run.take_answer(tool_context)
    # The user's answer to a guard also covers ADK's plain `require_confirmation`. Otherwise hide
    # the answer from the tool, which could mistake it for the answer to its own question.
    is_resumed = id in agent_run.resumed_calls
    if is_resumed and not await tool.check_require_confirmation(args, tool_context):
        tool_context.tool_confirmation = None
    if type(tool) is WrappedTool:  # it asks the guards itself
        return None
    if refusal := await agent_run.run.check(tool.name, args, id):
        return agent_run.respond(refusal, tool_context)
    agent_run.allowed_calls.add(id)
    return None


class _FirstPlugin(BasePlugin):
    """The hooks that must run before any of the user's plugins and callbacks."""

    async def before_model_callback(self, *, llm_request: LlmRequest, **_: Any) -> None:
        """Show the other hooks a refused call under its tool's name, so that they can redact it."""
        llm_request.contents = _with_calls(llm_request.contents, _as_attempted)

    async def after_model_callback(
        self, *, callback_context: CallbackContext, llm_response: LlmResponse
    ) -> None:
        """Turn the reply's calls into real calls. In a partial reply, only unwrap `tool_call`."""
        calls = llm_response.get_function_calls()
        agent_run = AgentRun.for_reply(callback_context) if calls else None
        if agent_run is None or llm_response.content is None:
            return
        run = agent_run.run
        # Edit a copy: ADK builds the final reply from parts that a partial reply may share.
        llm_response.content = llm_response.content.model_copy(deep=True)
        calls = llm_response.get_function_calls()
        for call in calls:
            name, arguments = run.session.resolve(call.name or "", call.args)
            if not llm_response.partial:
                refusal = refusal_for(llm_response.finish_reason, is_last=call is calls[-1])
                real = run.current_step.real_call(call.name or "", call.args, refusal)
                # A refusal without "why" is a well-formed call of a tool that is not callable. Keep
                # its arguments, so that `_as_attempted` can restore the call.
                is_guess = real.name == TOOL_CALL and "why" not in real.arguments
                agent_run.make_runnable(real.name)
                call.name = real.name
                call.args = (
                    real.arguments | {"arguments": arguments} if is_guess else real.arguments
                )
            elif call.name == TOOL_CALL:
                call.name, call.args = name, arguments

    async def before_tool_callback(self, *, tool_context: ToolContext, **_: Any) -> None:
        if agent_run := AgentRun.of(tool_context):
            agent_run.run.enter()  # no need to undo it, as each call has its own task
            agent_run.end_if_cancelled()

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: Any, tool_context: ToolContext, result: Any
    ) -> None:
        """Report the result of a framework tool that ADK ran itself, unless the tool has paused."""
        agent_run, id = AgentRun.of(tool_context), tool_context.function_call_id or ""
        actions = tool_context.actions
        if agent_run and id in agent_run.resumed_calls and actions.requested_tool_confirmations:
            # ADK cannot pause a call twice. It would end the run, and ask nobody.
            actions.requested_tool_confirmations, actions.skip_summarization = {}, None
        if agent_run and id in agent_run.allowed_calls:
            agent_run.allowed_calls.remove(id)
            if not (actions.requested_tool_confirmations or actions.requested_auth_configs):
                has_failed = isinstance(result, dict) and result.keys() == {"error"}
                value = ToolResult.error("failed", str(result["error"])) if has_failed else result
                agent_run.run.report(tool.name, tool_args, id, value)

    async def on_event_callback(self, *, invocation_context: Any, event: Any) -> None:
        # End the run now: a caller may stop reading events here, and then no later callback runs.
        if event.content and event.is_final_response() and not event.long_running_tool_ids:
            AgentRun.end(invocation_context, event.author)

    async def after_run_callback(self, *, invocation_context: Any, **_: Any) -> None:
        AgentRun.end(invocation_context)

    on_run_error_callback = after_run_callback


def _with_calls(contents: list[types.Content], convert: Convert) -> list[types.Content]:
    """Return a copy of a history with each call converted, and its response renamed to match."""
    names: dict[tuple[str | None, str | None], deque[str]] = {}

    def converted(part: types.Part) -> types.Part:
        if call := part.function_call:
            name, arguments = convert(call.name or "", call.args or {})
            names.setdefault((call.id, call.name), deque()).append(name)
            call = call.model_copy(update={"name": name, "args": arguments})
            return part.model_copy(update={"function_call": call})
        response = part.function_response
        if response and (waiting := names.get((response.id, response.name))):
            response = response.model_copy(update={"name": waiting.popleft()})
            return part.model_copy(update={"function_response": response})
        return part

    result = []
    for content in contents:
        if content.role == "model" and any(part.function_call for part in content.parts or ()):
            names.clear()  # ids may repeat from turn to turn
        result.append(content.model_copy(update={"parts": [*map(converted, content.parts or ())]}))
    return result


def _without_repeats(
    contents: list[types.Content], original_id: Callable[[str], str]
) -> list[types.Content]:
    """Drop the repeats of paused calls, and give each of those calls its last repeat's response."""
    provisional: dict[str, types.FunctionResponse] = {}
    kept = []
    for content in contents:
        parts = []
        for part in content.parts or ():
            response, item = part.function_response, part.function_call or part.function_response
            id = (item and item.id) or ""
            if original_id(id) == id:
                parts.append(part)
                if response and PAUSED in (response.response or {}):
                    part.function_response = response = response.model_copy()
                    provisional[(response.response or {})[PAUSED]] = response
            elif response and (first := provisional.get(original_id(id))):
                first.response, first.parts = response.response, response.parts
        if parts or not content.parts:
            kept.append(content.model_copy(update={"parts": parts}))
    return kept


def _cut_long_results(contents: list[types.Content], step: Step) -> None:
    for part in (part for content in contents for part in content.parts or ()):
        if answer := part.function_response:
            cut = step.result_as_sent(answer.name or "", answer.id, answer.response)
            part.function_response = answer.model_copy(update={"response": cut})


def _as_attempted(name: str, arguments: Any) -> tuple[str, Any]:
    """Turn a refusal back into the call that was refused."""
    is_guess = (
        name == TOOL_CALL and "arguments" in arguments and isinstance(arguments.get("name"), str)
    )
    return (arguments["name"], arguments["arguments"]) if is_guess else (name, arguments)
