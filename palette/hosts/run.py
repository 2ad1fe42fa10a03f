"""One run of a framework's agent, as an agent of the runtime: its steps and its calls.

A run lasts from the framework's input to its answer, its error or its pause. Its agent is disposed
then. The unlocks and approval requests that the next run needs are in the run's record.

The framework makes every call, and the adapter passes it to `Run.call`. If the framework has only
hooks before and after its own tools, it runs those itself: the first hook calls `Run.check` to ask
the guards, and the second calls `Run.report`.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, Self

from palette import Agent, Pending, Session, ToolCall, ToolResult, ToolSchema
from palette.hosts.adapter import Adapter
from palette.hosts.approvals import RunApprovals
from palette.hosts.native import Native, RunFrameworkTool, as_handler, as_result, outcome_of
from palette.hosts.parents import parent_for, tenant_for
from palette.hosts.records import Records
from palette.hosts.run_tools import RunTools
from palette.hosts.step import Step
from palette.hosts.values import json_view
from palette.manager import TOOL_SEARCH
from palette.runtime import (
    Attempt,
    RequestParts,
    Resumed,
    above_ended_runs,
    announce_request,
    new_run_id,
)
from palette.session import TOOL_CALL, Call


class Run:
    """One run, with its own agent in the runtime. Close it however the run ends, or use `with`.

    Args:
        adapter: The adapter's settings.
        name: The prefix of the agent's id.
        context: The framework's context or dependencies, which become `call.context`.
        tools: The framework tools. They are hidden and searchable in this run only.
        records: What `record()` returned in earlier runs of this conversation. Pass them all.
        history: The name and arguments of each earlier call. If there is no record, as when a chat
            UI has stripped it, the unlocks are recovered from these calls.
        enclosing: The run whose tool call starts this run, if that run cannot use `enter()`.
        beside: The run that handed off to this run. Both get the same parent.

    Attributes:
        agent: The run's agent.
        current_step: The step that `step` has returned last.
        approvals: The run's approval requests, which take the answers.

    Raises:
        ValueError: The parent is not alive, the run starts below another parent or tenant than
            its own, or Code Mode would leave it no tools.
    """

    def __init__(
        self,
        adapter: Adapter,
        name: str | None = None,
        *,
        context: Any = None,
        tools: Iterable[ToolSchema] = (),
        records: Iterable[Any] = (),
        history: Iterable[tuple[str, Any]] = (),
        enclosing: "Run | None" = None,
        beside: "Run | None" = None,
    ) -> None:
        self._adapter, self._runtime = adapter, adapter.palette.runtime
        self._records = Records(records)
        self._refused: set[str] = set()
        """The ids of this turn's calls that `check` has refused."""

        def prepare(agent: Agent) -> None:
            state = self._records.state()
            self.agent = agent
            self.approvals = RunApprovals(agent, adapter.pauses, self._records.latest)
            self._tools = RunTools(adapter, agent, state, [] if state else [*history])
            self._tools.framework_tools.replace(tools)
            self.current_step = Step(self._tools, (), (), self._end_turn)
            for pause in adapter.pauses:
                self._runtime.pause_on(pause, agent)

        caller = enclosing.agent if enclosing else self._runtime.agents.current
        caller = beside.agent.parent if beside else caller
        parent = parent_for(adapter, caller, context)
        self._runtime.agents.create(
            new_run_id(name or "agent"),
            above_ended_runs(parent),
            tenant=tenant_for(adapter, parent, context),
            context=parent.context if parent and context is None else context,
            programs=adapter._program_patterns(),  # noqa: SLF001
            setup=prepare,
            is_run=True,
        )
        try:
            if adapter.setup:
                adapter.setup(self.agent)
            self._check_programs()
        except BaseException:
            self.close()
            raise

    @property
    def session(self) -> Session:
        """The run's session.

        After `Step.declare`, put its `instructions` at the start of the system prompt. There they
        lie before any cache mark, and before any text that differs between conversations.
        """
        return self._tools.session

    @property
    def has_declared(self) -> bool:
        """Whether the run has made a request. If not, its calls resume those of an earlier run."""
        return self._tools.has_declared

    @property
    def has_hooks(self) -> bool:
        """Whether a guard or a wrapper must see this run's calls. True once it has ended."""
        with self._runtime.batch():
            runtime, agent = self._runtime, self.agent
            return not agent.alive or runtime.is_guarded(agent) or runtime.is_wrapped(agent)

    def step(
        self,
        tools: Iterable[ToolSchema] | None = None,
        others: Iterable[str] = (),
        needed: Iterable[str] | None = None,
        message: str = "",
    ) -> Step:
        """Begin a step: one request to the model, and the calls in its reply.

        Args:
            tools: The framework tools, if they may have changed.
            others: Names of the tools that are attached directly to the agent. A runtime tool with
                the same name is unavailable in this run.
            needed: The hidden tools to include, such as those of paused calls. None includes them
                all. A short list keeps a step fast with thousands of tools, but pass one only if no
                hook or filter can see the tools or add a call. A tool that the reply calls
                beside its search joins the step later, through `Step.schema`.
            message: The user's latest message, which is searched first for a small model.
        """
        if tools is not None:
            self._tools.framework_tools.replace(tools)
        needs_all = needed is None or not self._adapter.palette.config.enforce
        if (not needs_all or self._adapter.small_model) and self.agent.alive:
            self._tools.conversation.open(message)
        direct, permitted = set(others), []
        with self._runtime.batch():
            if self.agent.alive:
                self._tools.rule_out(direct, filtered=())
                hidden = self._tools.hidden(None if needs_all else needed)
                permitted = [*self._runtime.requested(self.agent), *hidden]
            self.current_step = Step(self._tools, permitted, direct, self._end_turn)
            return self.current_step

    def announce_request(self, parts: RequestParts) -> None:
        """Tell a trace what is about to be sent to the model.

        Args:
            parts: Returns the tools, the parts of the system prompt and the messages, as three
                lists of JSON values. It is called only if a trace or the log wants them.
        """
        announce_request(self._runtime, self.agent, parts)

    async def call(
        self,
        name: str,
        arguments: Any,
        id: str,
        framework_tool: RunFrameworkTool | None = None,
        value_of: Callable[[Any], Any] = lambda native: native,
    ) -> ToolResult | Native:
        """Run a call through the runtime's wrappers and guards.

        Args:
            name: The tool's real name.
            arguments: The arguments, in the form that the framework has them.
            id: The call's id.
            framework_tool: For a framework tool, the function that runs it. It gets the same
                `arguments` object, unless a wrapper has changed the arguments.
            value_of: Converts what `framework_tool` returns to a JSON value or an error result, for
                wrappers and receivers.

        Returns:
            `Native` if `framework_tool` ran and no wrapper changed its result. Otherwise a result
            for the model, or a `pending` result. A long result is not cut here, so that the
            framework's hooks see all of it. `Step.result_as_sent` cuts a runtime tool's result
            later. If a framework tool has unlocked tools in a fixed list, its text comes back as a
            result, with their definitions appended.

        Raises:
            Exception: Whatever `framework_tool` raised, or a pause exception that a guard raised.
        """
        if name == TOOL_CALL:  # `Step.real_call` has unwrapped valid calls, so it is a refusal
            return await self._explain_refusal(arguments, id)
        conversation = self._tools.conversation
        await self._admit(name)
        id = self.approvals.original_id(id)
        call = conversation.resolve_call(Call(id, name, json_view(arguments)))
        tool, handler = conversation.tool_of(call), None
        if tool and framework_tool:
            # The runtime coerces "5" to 5. If guards checked the coerced arguments, the tool must
            # get those. Without guards, coercion alone does not count as a change.
            is_guarded = self._runtime.is_guarded(self.agent)
            unchanged = call.arguments if is_guarded else tool.read(call.arguments)
            handler = as_handler(framework_tool, value_of, arguments, unchanged)

        async def execute(approved: Pending | bool, resumed: Resumed | None) -> ToolResult:
            # Before its first request, a run does not know what the framework filters out.
            has_news = self.has_declared
            return await conversation.run(
                call, approved, handler=handler, whole=True, resumed=resumed, has_news=has_news
            )

        # Other calls store the record while this one runs, and the framework may yet pause this
        # one. So it counts as interrupted only once it is really cancelled.
        attempt = Attempt(id, call.name, call.arguments, execute, is_repeatable=True)
        try:
            result = await self.approvals.run(attempt)
        except asyncio.CancelledError:
            if tool and not tool.is_read_only:
                self.approvals.interrupt(id)
            raise
        if isinstance(result.exception, self._adapter.pauses):
            raise result.exception
        return outcome_of(result)

    async def pending(self, name: str, arguments: Any, id: str) -> Pending | None:
        """Ask the guards early, for a framework that must know of a pause before a call starts."""
        agent = self.agent
        if name == TOOL_CALL or not (agent.alive and self._runtime.is_guarded(agent)):
            return None
        await self._admit(name)
        conversation = self._tools.conversation
        call = conversation.resolve_call(Call(id, name, json_view(arguments)))
        pending = await conversation.ask_guards(call)
        return pending and self.approvals.ask(id, pending)

    async def check(self, name: str, arguments: Any, id: str) -> ToolResult | None:
        """Ask the guards about a call that the framework runs itself. Return a refusal or None."""
        await self._admit(name)
        agent, arguments = self.session.agent, json_view(arguments)

        async def check(approved: Pending | bool, _: object) -> ToolResult:
            refusal = await self._runtime.check(name, arguments, agent, id=id, approved=approved)
            return refusal or ToolResult()

        result = await self.approvals.run(Attempt(id, name, arguments, check, True))
        if not result.is_error:
            return None
        self._announce(name, arguments, id, result)
        self._refused.add(id)
        return result

    def report(self, name: str, arguments: Any, id: str, value: Any) -> None:
        """Tell the receivers of `tool_called` that the framework has run a framework tool."""
        if id not in self._refused:  # `check` has already announced a refused call
            self.approvals.close(id)
            self._announce(name, arguments, id, as_result(value))

    def enter(self) -> ExitStack:
        """Make this run the parent of any run that starts later in the current task.

        Use it around a tool call that does not go through `call`.

        Returns:
            A context manager that undoes it. A task that ends with the call need not use it.
        """
        (undo := ExitStack()).enter_context(self.agent.as_current())
        return undo

    def record(self, alone: bool = False) -> dict[str, Any]:
        """Return the session's state with a `revision`, to store with the framework's history.

        Args:
            alone: Whether it will replace the earlier records. Otherwise it has the key `catalog`,
                which is large, only if no earlier record has the same one.
        """
        session = self.session if self.agent.alive else None
        with self._runtime.batch():
            if session and self.agent.alive:
                self._records.revise(session.state() | self.approvals.dump())
            return self._records.to_store(alone)

    def close(self) -> None:
        """Dispose the agent, which also unregisters the framework tools."""
        self.agent.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _end_turn(self, is_first_request: bool) -> None:
        """Forget the turn's calls, because the model's next reply may reuse a call id."""
        self._refused = set()
        self.approvals.end_turn(is_first_request)

    async def _admit(self, name: str) -> None:
        """Unlock a call's tool, unless the search beside the call is one that a guard refuses."""
        agent, search = self.agent, self.current_step.search_for(name)
        is_ahead_of_search = search is not None and self._runtime.get(name, agent) is None
        if not (is_ahead_of_search and await self._runtime.check(TOOL_SEARCH, search, agent)):
            self.current_step.admit(name)

    async def _explain_refusal(self, refused: Any, id: str) -> ToolResult:
        """Return the error for a call that `Step.real_call` has replaced with a refusal."""
        name, arguments = str(refused.get("name")), dict[str, Any]()
        if "why" in refused:
            return ToolResult.error("invalid_arguments", str(refused["why"]))
        agent = self.session.agent
        refusal = None
        if self._runtime.get(name, agent) is None:
            refusal = await self._runtime.check(name, arguments, agent, id=id)
        # The tool may be callable by now, if a search in the same reply has just unlocked it.
        refusal = refusal or ToolResult.error("failed", f"{name!r} did not run. Call it again.")
        self._announce(name, arguments, id, refusal)
        return refusal

    def _announce(self, name: str, arguments: Any, id: str, result: ToolResult) -> None:
        given = json_view(arguments) if isinstance(arguments, dict) else {}
        call = ToolCall(name, given, self.agent, self._runtime.current_call, id=id)
        self._runtime.signals.tool_called.notify(self._runtime, call=call, result=result)

    def _check_programs(self) -> None:
        has_code_mode = self._runtime.get("run_code", self.agent)
        if (
            has_code_mode
            and not self.agent.has_programs
            and not self._runtime.requested(self.agent)
        ):
            raise ValueError(
                "This run would have no tools: Code Mode offers only run_code, and the framework "
                "cannot see a program's calls. Name the tools that programs may call, with the "
                'adapter\'s programs=[patterns], or use mode="both".'
            )
