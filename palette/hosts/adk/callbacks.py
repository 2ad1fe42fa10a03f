"""The model's boundary, and the hook before a call.

ADK runs a runner's plugins first and an agent's callbacks after them. So what must come before
every other hook is in a plugin of ours, and what must come after them is the agent's last callback.
"""

import hashlib
import json
from typing import Any

from google.adk.agents.callback_context import CallbackContext
from google.adk.models import LlmRequest, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.tools import BaseTool, ToolContext
from google.genai import types

from palette import ToolResult
from palette.hosts import as_sent, refusal_for
from palette.hosts.adk.runs import AgentRun, RuntimeTool, declaration

_WORDS = "palette_calls"


def attach(invocation: Any) -> None:
    """Put our hooks in their places, if they are not there yet."""
    plugins, agent = invocation.plugin_manager.plugins, invocation.agent
    if not any(isinstance(each, _First) for each in plugins):
        plugins.insert(0, _First("palette"))
    for field, ours in (("before_model_callback", _shorten), ("before_tool_callback", _judge)):
        given = getattr(agent, field) or []
        callbacks = given if isinstance(given, list) else [given]
        if callbacks[-1:] != [ours]:
            setattr(agent, field, [*(each for each in callbacks if each is not ours), ours])


def _shorten(callback_context: CallbackContext, llm_request: LlmRequest) -> None:
    if (part := AgentRun.of(callback_context)) is None:
        return
    part.begin_step()
    config, held = llm_request.config, llm_request.tools_dict
    lists: list[Any] = [t for t in config.tools or () if getattr(t, "function_declarations", None)]
    declared = [each for tool in lists for each in tool.function_declarations]
    # ADK cannot run one of ours that a callback has taken from `tools_dict`.
    definitions = {
        d.name: d for d in declared if d.name in held or not part.run.boundary.permits(d.name)
    }
    calling = config.tool_config and config.tool_config.function_calling_config
    required = (calling and calling.allowed_function_names) or ()
    part.declare = lambda: part.run.boundary.declare(definitions, declaration, required)
    shown = part.declare()
    kept = [tool for tool in config.tools or () if not any(tool is each for each in lists)]
    if shown:
        first = lists[0] if lists else types.Tool()
        kept.insert(0, first.model_copy(update={"function_declarations": shown}))
    config.tools = kept
    part.others = {
        n for n, t in held.items() if n not in part.own and not isinstance(t, RuntimeTool)
    }
    llm_request.append_instructions([*filter(None, [part.run.session.instructions])])
    llm_request.contents = _as_sent(llm_request.contents, callback_context.session.events)


async def _judge(tool: BaseTool, args: dict[str, Any], tool_context: ToolContext) -> Any:
    part = AgentRun.of(tool_context)
    if part is None or part.own.get(tool.name) is not tool:
        return None
    id = tool_context.function_call_id or ""
    refusal = part.take_answer(tool.name, tool_context)
    # A plain "confirm this call" has been answered too, but no question of the tool's own.
    if id in part.resumed and not await tool.check_require_confirmation(args, tool_context):
        tool_context.tool_confirmation = None
    refusal = refusal or await part.run.calls.check(tool.name, args, id)
    if refusal is None:
        part.admitted.add(id)
    return refusal and part.respond(refusal, tool_context)


class _First(BasePlugin):
    async def after_model_callback(
        self, *, callback_context: CallbackContext, llm_response: LlmResponse
    ) -> None:
        calls, stored = llm_response.get_function_calls(), {}
        if not calls or llm_response.partial or not (part := AgentRun.going_on(callback_context)):
            return
        for call in calls:
            refusal = refusal_for(llm_response.finish_reason, is_last=call is calls[-1])
            real = part.run.boundary.real_call(call.name or "", call.args, refusal)
            if real.words:
                call.name, call.args = real.name, real.arguments
                stored[_identity(call)] = real.words
        if stored:
            llm_response.custom_metadata = {**(llm_response.custom_metadata or {}), _WORDS: stored}

    async def before_tool_callback(self, *, tool_context: ToolContext, **_: Any) -> None:
        if part := AgentRun.of(tool_context):
            part.run.enter()  # each call has a task of its own
            part.end_if_cancelled()

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: Any, tool_context: ToolContext, result: Any
    ) -> None:
        part, id = AgentRun.of(tool_context), tool_context.function_call_id or ""
        actions = tool_context.actions
        if part and id in part.resumed and actions.requested_tool_confirmations:
            # ADK cannot pause a call twice. It would end the run, and ask nobody.
            actions.requested_tool_confirmations, actions.skip_summarization = {}, None
        if part and id in part.admitted:
            part.admitted.remove(id)
            if not (actions.requested_tool_confirmations or actions.requested_auth_configs):
                has_failed = isinstance(result, dict) and result.keys() == {"error"}
                value = ToolResult.error("failed", str(result["error"])) if has_failed else result
                part.run.calls.report(tool.name, tool_args, id, value)

    async def on_event_callback(self, *, invocation_context: Any, event: Any) -> None:
        # A caller may stop reading here, and then no later callback comes.
        if event.content and event.is_final_response() and not event.long_running_tool_ids:
            AgentRun.end(invocation_context, event.author)

    async def after_run_callback(self, *, invocation_context: Any, **_: Any) -> None:
        AgentRun.end(invocation_context)

    on_run_error_callback = after_run_callback


def _identity(call: types.FunctionCall) -> str:
    """ADK makes up an id for a call that has none, and takes it out again for a request."""
    text = json.dumps([call.name, call.args or {}], sort_keys=True, default=str)
    return call.id or hashlib.sha256(text.encode()).hexdigest()[:12]


def _as_sent(contents: list[types.Content], events: list[Any]) -> list[types.Content]:
    stored: dict[str, Any] = {}
    for event in reversed(events):
        stored |= (event.custom_metadata or {}).get(_WORDS, {})
    sent_names: dict[tuple[str | None, str | None], str] = {}

    def restore(part: types.Part) -> types.Part:
        if call := part.function_call:
            sent_names.pop((call.id, call.name), None)
            if words := stored.get(_identity(call)):
                name, args = as_sent(call.name or "", call.args, words)
                sent_names[call.id, call.name] = name
                call = call.model_copy(update={"name": name, "args": args})
                return part.model_copy(update={"function_call": call})
        elif (answer := part.function_response) and (answer.id, answer.name) in sent_names:
            answer = answer.model_copy(update={"name": sent_names[answer.id, answer.name]})
            return part.model_copy(update={"function_response": answer})
        return part

    if not stored:
        return contents
    return [
        each.model_copy(update={"parts": [*map(restore, each.parts or ())]}) for each in contents
    ]
