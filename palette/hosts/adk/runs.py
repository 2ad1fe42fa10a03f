"""The state of one ADK agent's run, and the ADK tools that pass calls to the runtime."""

import asyncio
import base64
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.models import LlmResponse
from google.adk.tools import BaseTool, ToolContext
from google.genai import types

from palette import ToolResult, ToolSchema
from palette.hosts import TOOL_CALL, Adapter, Native, Run
from palette.hosts.stand_in import StandIn
from palette.runtime import declined
from palette.session import parts

_CONFIRMATION = "adk_request_confirmation"
PAUSED = "palette_paused"
"""Marks a provisional response with its call's id. ADK removes ids from most models' requests."""


class AgentRun:
    """One ADK agent's `Run` within one invocation, with the state that the hooks share.

    ADK passes its callbacks only a context, so the class keeps a registry of the open runs, keyed
    by invocation and agent name.
    """

    _open: ClassVar[dict[tuple[str, ...], dict[str, "AgentRun"]]] = {}
    _ended: ClassVar[WeakValueDictionary[tuple[str, ...], "AgentRun"]] = WeakValueDictionary()
    """The ended runs that `for_reply` may reopen. ADK's references to their tools keep them alive
    until the reply is complete."""

    def __init__(self, adapter: Adapter, context: ReadonlyContext, tools: list[ToolSchema]) -> None:
        self._invocation, self._name = _key(context), context.agent_name
        self.framework_tools: dict[str, BaseTool] = {}
        self.direct_names: set[str] = set()
        self.needed_hidden: list[str] | None = None
        """The hidden tools that ADK is given in this step. None means all of them."""
        self.allowed_calls: set[str] = set()
        """The ids of the framework tool calls that the guards allowed, until they are reported."""
        self.runnable: dict[str, Any] = {}
        """The dict in which ADK looks up the calls of the latest request."""
        self.resumed_calls: set[str] = set()
        """The ids of the calls that resumed with an answer to a guard's approval request."""
        self._stored: dict[str, Any] = {}
        self._record_key, self._catalog_key = (
            f"palette:{self._name}",
            f"palette:{self._name}:catalog",
        )
        stored = [context.state.get(key) for key in (self._record_key, self._catalog_key)]
        # An `AgentTool` copies the state into a new session, whose agent starts afresh.
        records = [
            r for r in stored if isinstance(r, dict) and r.get("session") == context.session.id
        ]
        self.tools = tools
        self.declare: Callable[[], list[Any]] = list
        """Calls `Step.declare` with the latest request's tools."""
        self._runtime = adapter.palette.runtime
        own_events = [event for event in context.session.events if event.author == self._name]
        history = [
            (c.name or "", c.args) for event in own_events for c in event.get_function_calls()
        ]
        self._new_run = partial(Run, adapter, self._name, context=context, history=history)
        self.paused_tools = _unanswered(context.session.events)
        """The tools of calls that may be paused. ADK needs them even if they are hidden."""
        self.start(records)

    @classmethod
    def of(cls, context: ReadonlyContext) -> "AgentRun | None":
        return cls._open.get(_key(context), {}).get(context.agent_name)

    @classmethod
    def for_reply(cls, context: ReadonlyContext) -> "AgentRun | None":
        """Return the run for a reply. If earlier text looked like the final answer, reopen it."""
        key = (*_key(context), context.agent_name)
        if agent_run := cls.of(context):
            return agent_run
        if agent_run := cls._ended.pop(key, None):
            agent_run.start([agent_run.run.record(alone=True)])
            agent_run.run.step(None, agent_run.direct_names, agent_run.needed_hidden)
            agent_run.declare()
        return agent_run

    @classmethod
    def end(cls, invocation: Any, name: str | None = None) -> None:
        """End the run of the named agent in an invocation, or all of the invocation's runs."""
        cls._end(_key(invocation), name)

    def begin_step(self) -> None:
        self._stored = {}
        self.end_if_cancelled()

    def end_if_cancelled(self) -> None:
        """End the invocation's runs if the current task gets cancelled. ADK has no hook for it."""
        if task := asyncio.current_task():
            task.remove_done_callback(self._on_task_done)
            task.add_done_callback(self._on_task_done)

    def wrap_if_needed(self, tool: Any) -> Any:
        """Return a framework tool, as a `WrappedTool` if runtime wrappers must see its calls."""
        is_wrapped = self.run.agent.alive and self._runtime.is_wrapped(self.run.agent)
        return WrappedTool(tool, self) if is_wrapped and type(tool) is not WrappedTool else tool

    def make_runnable(self, name: str) -> None:
        """Give ADK a tool that the model has called beside its search."""
        if name not in self.runnable and self.run.current_step.search_for(name) is not None:
            own = self.framework_tools.get(name)
            schema = self.run.current_step.schema(name)
            self.runnable[name] = self.wrap_if_needed(own) if own else RuntimeTool(self, schema)

    def take_answer(self, context: ToolContext) -> None:
        """Record the user's answer, if the runtime has asked about this call."""
        answer, id = context.tool_confirmation, context.function_call_id or ""
        if answer and self.run.approvals.answer(id, answer.confirmed):
            self.resumed_calls.add(id)

    def in_models_place(self, events: list[Any]) -> LlmResponse | None:
        """Return a reply that repeats each resumed call that still waits, or None if none does.

        ADK cannot pause a call twice. It also drops what happens between a call and its response,
        so while another confirmation is open, the reply is empty and the invocation ends.
        """
        approvals, turn = self.run.approvals, _since_last_text(events)
        calls = [call for event in turn for call in event.get_function_calls()]
        answered = {each.id for event in turn for each in event.get_function_responses()}
        still_open = [c for c in calls if c.name == _CONFIRMATION and c.id not in answered]
        due = {approvals.original_id(call.id or "") for call in calls}
        due -= {approvals.original_id(c.args["originalFunctionCall"]["id"]) for c in still_open}
        repeats = [
            types.Part(function_call=types.FunctionCall(id=id, name=name, args=arguments))
            for id, name, arguments in approvals.repeats()
            if approvals.original_id(id) in due
        ]
        if not repeats:
            return None
        return LlmResponse(
            content=None if still_open else types.Content(role="model", parts=repeats)
        )

    def record(self, context: Any) -> dict[str, Any]:
        """Return the run's record. One with a new catalog is also stored under a key of its own."""
        record = self.run.record() | {"session": context.session.id}
        if "catalog" in record:
            context.state[self._catalog_key] = record.copy()
            del record["catalog"]
        return record

    def respond(self, result: ToolResult, context: ToolContext) -> dict[str, Any]:
        """Store the record and return a result as a function response. Pause if it is pending."""
        # All the calls of a step share one dict, so that the latest record wins in whichever order
        # ADK merges their state changes.
        self._stored.clear()
        self._stored.update(self.record(context))
        context.state[self._record_key] = self._stored
        if result.pending:
            shown = result.pending.model_dump(include={"name", "arguments", "reason"})
            context.request_confirmation(hint=result.pending.reason, payload=shown)
            context.actions.skip_summarization = True
        blocks = parts(result)
        text = "\n".join(part.text for part in blocks if part.type == "text")
        images = [
            types.Part.from_bytes(data=base64.b64decode(part.data), mime_type=part.mime_type)
            for part in blocks
            if part.type == "image"
        ]
        response: dict[str, Any] = {"error" if result.is_error else "result": text}
        id = context.function_call_id or ""
        if self.run.approvals.paused(id):
            response[PAUSED] = self.run.approvals.original_id(id)
        return response | ({"images": images} if images else {})

    @classmethod
    def _end(cls, invocation: tuple[str, ...], name: str | None) -> None:
        runs = cls._open.get(invocation, {})
        for each in [each for each in runs if name in (each, None)]:
            agent_run = cls._ended[*invocation, each] = runs.pop(each)
            agent_run.run.record()  # a closed run returns the last record that it made
            agent_run.run.close()
        if not runs:
            cls._open.pop(invocation, None)

    def start(self, records: list[Any]) -> None:
        self.run = self._new_run(tools=self.tools, records=records)
        self._open.setdefault(self._invocation, {})[self._name] = self

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        if task.cancelled() and self.run.agent.alive:
            self._end(self._invocation, None)


class RuntimeTool(BaseTool):
    """A runtime tool, as an ordinary ADK tool."""

    def __init__(self, agent_run: AgentRun, schema: ToolSchema) -> None:
        super().__init__(name=schema.name, description=schema.description)
        self._agent_run, self._schema = agent_run, schema

    def _get_declaration(self) -> types.FunctionDeclaration:
        return declaration(self._schema)

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        agent_run, answer = self._agent_run, tool_context.tool_confirmation
        id = tool_context.function_call_id or ""
        agent_run.take_answer(tool_context)
        if answer and not answer.confirmed and id not in agent_run.resumed_calls:
            result: Any = declined(self.name)  # one of the user's hooks had asked
        else:
            result = await agent_run.run.call(self.name, args, id)
        response = agent_run.respond(result, tool_context)
        if result.error_code in ("failed", "timeout") and self.name != TOOL_CALL:
            raise RuntimeFailure(response)
        return response


class RuntimeFailure(Exception):
    """Reports a runtime tool's failure to ADK's error hooks. `_answer_failure` runs last."""

    def __init__(self, response: dict[str, Any]) -> None:
        super().__init__(response["error"])
        self.response = response


class WrappedTool(StandIn):
    """A proxy for a framework tool, which sends its calls through the runtime's wrappers."""

    def __init__(self, tool: BaseTool, agent_run: AgentRun) -> None:
        super().__init__(tool)
        self._agent_run = agent_run

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        def run_framework_tool(given: Any) -> Any:
            return self.original.run_async(args=given, tool_context=tool_context)

        id = tool_context.function_call_id or ""
        result = await self._agent_run.run.call(self.name, args, id, run_framework_tool)
        if isinstance(result, Native):
            return result.value
        return self._agent_run.respond(result, tool_context)


def declaration(schema: ToolSchema) -> types.FunctionDeclaration:
    return types.FunctionDeclaration(
        name=schema.name, description=schema.description, parameters_json_schema=schema.parameters
    )


def _unanswered(events: list[Any]) -> list[str]:
    """Return the tools that were called since the user's last text. Any of them may be paused."""
    return [call.name or "" for e in _since_last_text(events) for call in e.get_function_calls()]


def _since_last_text(events: list[Any]) -> list[Any]:
    """Return the events since the user's last text, latest first."""
    return [*takewhile(lambda e: e.author != "user" or e.get_function_responses(), events[::-1])]


def _key(context: Any) -> tuple[str, ...]:
    """Return an invocation's key. Callers may choose its id, so two tenants could use the same."""
    session = context.session
    return session.app_name, session.user_id, session.id, context.invocation_id
