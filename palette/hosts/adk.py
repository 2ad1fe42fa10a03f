"""The palette as a toolset of Google's Agent Development Kit."""

import asyncio
import base64
from collections.abc import Callable, Sequence
from typing import Any

from palette.extras import needs
from palette.hosts import Adapter, Framework, NativeResult, Parent, Run, Setup
from palette.manager import Palette
from palette.runtime import ToolCall, ToolResult, ToolSchema
from palette.session import TOOL_CALL, declined, parts, refusal_for

with needs("adk"):
    from google.adk.agents.readonly_context import ReadonlyContext
    from google.adk.flows.llm_flows.functions import handle_function_call_list_async
    from google.adk.plugins import BasePlugin
    from google.adk.tools import BaseTool, FunctionTool, ToolContext
    from google.adk.tools.base_toolset import BaseToolset
    from google.genai import types

__all__ = ["PaletteToolset"]

_runs: dict[str, dict[str, "_AgentRun"]] = {}
"""By the invocation's id, and then by the agent's name."""


class PaletteToolset(BaseToolset):
    """Makes each ADK agent's part in an invocation an agent of the palette.

    `call.context` is the invocation's `ReadonlyContext`, with its `user_id` and `state`.

    Args:
        palette: The palette.
        tools: Your own tools, functions and toolsets, to be hidden and searched.
        fixed: Never change the tool list, and reach what a search finds through `tool_call`.
        setup: Called with each run's agent before its first step, to restrict or equip it.
        parent: The agent to put runs under, or a function that gives it for the context.
    """

    def __init__(
        self,
        palette: Palette,
        *,
        tools: Sequence[BaseTool | BaseToolset | Callable[..., Any]] = (),
        fixed: bool = False,
        setup: Setup | None = None,
        parent: Parent | None = None,
    ) -> None:
        super().__init__(disable_invocation_cache=True)
        self._adapter = Adapter(palette, fixed, setup, parent)
        self._own = [t if isinstance(t, BaseTool | BaseToolset) else FunctionTool(t) for t in tools]

    async def get_tools(self, readonly_context: ReadonlyContext | None = None) -> list[BaseTool]:
        if (context := readonly_context) is None:
            return []  # outside a run there is no agent
        own = [each for each in self._own if isinstance(each, BaseTool)]
        for toolset in (each for each in self._own if isinstance(each, BaseToolset)):
            own += await toolset.get_tools_with_prefix(context)
        schemas = [*filter(None, map(_schema, own))]
        invocation = context._invocation_context  # noqa: SLF001 - it has no public name here
        if not any(isinstance(each, _RunEvents) for each in invocation.plugin_manager.plugins):
            invocation.plugin_manager.plugins.insert(0, _RunEvents("palette"))
        runs = _runs.setdefault(context.invocation_id, {})
        if context.agent_name not in runs:
            runs[context.agent_name] = _AgentRun(self._adapter, context, schemas)
        agent_run = runs[context.agent_name]
        agent_run.own, agent_run.stored = {tool.name: tool for tool in own}, {}
        agent_run.run.offer(schemas)
        others = [
            *getattr(invocation.agent, "tools", ()),
            *(invocation.canonical_tools_cache or ()),
        ]
        agent_run.run.withhold(_name(each) for each in others if not isinstance(each, _Proxy))
        return [_Proxy(agent_run, schema) for schema in agent_run.run.session.schemas()]

    async def process_llm_request(self, *, tool_context: ToolContext, llm_request: Any) -> None:
        if agent_run := _runs.get(tool_context.invocation_id, {}).get(tool_context.agent_name):
            llm_request.append_instructions([*filter(None, [agent_run.run.session.instructions])])
            agent_run.end_with(asyncio.current_task())

    async def close(self) -> None:
        for toolset in (each for each in self._own if isinstance(each, BaseToolset)):
            await toolset.close()


class _AgentRun:
    """One ADK agent's run within one invocation."""

    def __init__(self, adapter: Adapter, context: ReadonlyContext, tools: list[ToolSchema]) -> None:
        self._invocation_id = context.invocation_id
        self.key = f"palette:{context.agent_name}"
        self.own: dict[str, BaseTool] = {}
        self.stored: dict[str, Any] = {}
        """One dict for all calls of a step, so that ADK keeps the latest however it merges them."""
        record = context.state.get(self.key)
        # An `AgentTool` copies the state into a new session, whose agent starts afresh.
        is_ours = isinstance(record, dict) and record.get("session") == context.session.id
        records = [record] if is_ours else []
        self.run = Run(adapter, context.agent_name, context=context, tools=tools, records=records)

    def end_with(self, task: Any) -> None:
        """End the invocation's runs if `task` is cancelled, which ADK tells no plugin."""
        task.remove_done_callback(self._end_if_cancelled)
        task.add_done_callback(self._end_if_cancelled)

    def _end_if_cancelled(self, task: asyncio.Task[Any]) -> None:
        if task.cancelled():
            _end(self._invocation_id)


class _Proxy(BaseTool):
    """One of the session's tools, as an ADK tool."""

    def __init__(self, agent_run: _AgentRun, schema: ToolSchema) -> None:
        self._agent_run, self._schema, self._own = agent_run, schema, agent_run.own.get(schema.name)
        super().__init__(name=schema.name, description=schema.description)
        if self._own:
            self.is_long_running = self._own.is_long_running
            self.custom_metadata = self._own.custom_metadata

    def _get_declaration(self) -> types.FunctionDeclaration:
        return types.FunctionDeclaration(
            name=self.name,
            description=self.description,
            parameters_json_schema=self._schema.parameters,
        )

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        run, id = self._agent_run.run, tool_context.function_call_id
        answer = tool_context.tool_confirmation
        if refusal := _refusal_of_reply(tool_context):
            return _response(refusal)
        name, arguments = run.session.resolve(self.name, args)
        if name not in (self.name, TOOL_CALL):
            return await self._dispatch(tool_context, name, arguments, id)
        if answer and not answer.confirmed:
            return _response(declined(name))

        async def run_tool(call: ToolCall) -> Any:
            if call.id != id and answer:
                raise PermissionError("a confirmation does not reach the calls nested in its call")
            own = self._agent_run.own[call.name]
            return await own.run_async(args=call.arguments, tool_context=tool_context)

        def dispatch(call: ToolCall) -> Any:
            return self._dispatch(tool_context, call.name, call.arguments, call.id)

        try:
            framework = Framework(run_tool, dispatch, _value)
            result = await run.call(self.name, args, framework, id, approved=bool(answer))
        except asyncio.CancelledError:
            self._agent_run.end_with(asyncio.current_task())
            raise
        self._agent_run.stored.update(run.record(), session=tool_context.session.id)
        tool_context.state[self._agent_run.key] = self._agent_run.stored
        if isinstance(result, NativeResult):
            return result.unwrap()
        if result.pending:
            tool_context.request_confirmation(
                hint=result.pending.reason, payload=result.pending.model_dump(exclude={"id"})
            )
            tool_context.actions.skip_summarization = True
        return _response(result)

    async def _dispatch(self, outer: ToolContext, name: str, arguments: Any, id: Any) -> Any:
        """Have ADK make this call under its real name, with its plugins and callbacks."""
        is_outer, answer = id == outer.function_call_id, outer.tool_confirmation
        if name in self._agent_run.own and self._agent_run.own[name].is_long_running:
            advice = "It must be in the list: name it in `keep`, or do not use `fixed`."
            return {
                "error": f"{name!r} is long-running, so only a direct call reaches it. {advice}"
            }
        event: Any = await handle_function_call_list_async(
            outer.get_invocation_context(),
            [types.FunctionCall(id=id, name=name, args=arguments)],
            {name: _Proxy(self._agent_run, self._agent_run.run.schema(name))},
            tool_confirmation_dict={id: answer} if answer and is_outer else None,
        )
        actions = event.actions
        if not is_outer and (
            actions.requested_tool_confirmations or actions.requested_auth_configs
        ):
            return {"error": f"{name!r} needs a confirmation. Call the tool directly."}
        for key, value in actions:
            if isinstance(value, dict):
                getattr(outer.actions, key).update(value)
            elif value is not None and is_outer:
                setattr(outer.actions, key, value)
        [response] = event.get_function_responses()
        blobs = [each.inline_data.model_dump() for each in response.parts or () if each.inline_data]
        images = [types.Part.from_bytes(data=b["data"], mime_type=b["mime_type"]) for b in blobs]
        return {**(response.response or {}), **({"images": images} if images else {})}


class _RunEvents(BasePlugin):
    """The toolset adds this to its runner, as only a plugin hears of a run's end."""

    async def before_tool_callback(self, *, tool_context: ToolContext, **_: Any) -> None:
        if agent_run := _runs.get(tool_context.invocation_id, {}).get(tool_context.agent_name):
            agent_run.run.enter()  # each call has a task of its own

    async def on_tool_error_callback(
        self, *, tool: BaseTool, tool_context: ToolContext, **_: Any
    ) -> dict[str, Any] | None:
        agent_run = _runs.get(tool_context.invocation_id, {}).get(tool_context.agent_name)
        # For a name that it does not know, ADK makes a plain `BaseTool`.
        if agent_run and type(tool) is BaseTool and not _handles_errors(tool_context):
            advice = await agent_run.run.explain_unknown(tool.name)
            return {"error": advice} if advice else None
        return None

    async def after_run_callback(self, *, invocation_context: Any, **_: Any) -> None:
        _end(invocation_context.invocation_id)

    on_run_error_callback = after_run_callback


def _handles_errors(context: ToolContext) -> bool:
    """Tell whether the user has a callback for a tool's error, which ours must not cut off."""
    invocation, plain = context.get_invocation_context(), BasePlugin.on_tool_error_callback
    others = [p for p in invocation.plugin_manager.plugins if not isinstance(p, _RunEvents)]
    has_plugin = any(type(each).on_tool_error_callback is not plain for each in others)
    return has_plugin or bool(getattr(invocation.agent, "on_tool_error_callback", None))


def _refusal_of_reply(context: ToolContext) -> ToolResult | None:
    for event in reversed(context.session.events):
        if context.function_call_id in (ids := [call.id for call in event.get_function_calls()]):
            return refusal_for(event.finish_reason, ids[-1] == context.function_call_id)
    return None


def _end(invocation_id: str) -> None:
    for agent_run in _runs.pop(invocation_id, {}).values():
        agent_run.run.close()


def _name(tool: Any) -> str:
    return str(getattr(tool, "name", None) or getattr(tool, "__name__", ""))


def _schema(tool: BaseTool) -> ToolSchema | None:
    if (declared := tool._get_declaration()) is None:  # noqa: SLF001 - ADK's own way to ask
        return None
    parameters = declared.parameters_json_schema or {"type": "object", "properties": {}}
    if declared.parameters:
        parameters = declared.parameters.json_schema.model_dump(
            mode="json", by_alias=True, exclude_none=True
        )
    return ToolSchema(name=tool.name, description=declared.description or "", parameters=parameters)


def _response(result: ToolResult) -> dict[str, Any]:
    shown = parts(result)
    text = "\n".join(part.text for part in shown if part.type == "text")
    images = [
        types.Part.from_bytes(data=base64.b64decode(part.data), mime_type=part.mime_type)
        for part in shown
        if part.type == "image"
    ]
    return {
        "error" if result.is_error else "result": text,
        **({"images": images} if images else {}),
    }


def _value(response: Any) -> Any:
    match response:
        case {"error": error, **others} if not others:
            return ToolResult.error("failed", str(error))
        case {"result": value, **others} if others.keys() <= {"images"}:
            return value
    return response
