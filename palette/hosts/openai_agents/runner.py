"""A runner that closes the palette's runs, because the SDK has no hook for a run that fails."""

import asyncio
import logging
from contextlib import ExitStack
from contextvars import Context, ContextVar, copy_context
from inspect import signature
from typing import Any

from agents import (
    Agent,
    RunContextWrapper,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    ToolApprovalItem,
)

from palette import ToolSchema
from palette.hosts import Adapter, Run
from palette.hosts.openai_agents.answers import Answers
from palette.hosts.openai_agents.hooks import with_original_tools
from palette.hosts.openai_agents.model import (
    PENDING,
    RECORDS,
    AgentRun,
    provider_data,
    with_boundary,
)

logger = logging.getLogger("palette")

current_runs: ContextVar["Runs"] = ContextVar("runs")
_closing: set[asyncio.Task[None]] = set()
"""Keeps these tasks alive, as the event loop refers to them only weakly."""


class Runs:
    """The palette's runs within one call of the runner."""

    def __init__(self, input: Any, options: dict[str, Any]) -> None:
        self.options = {**options, "run_config": with_boundary(options.get("run_config"))}
        if "hooks" in options:
            self.options["hooks"] = with_original_tools(options["hooks"])
        given = options.get("run_config")
        self._owns_provider = given is None or (
            isinstance(given, dict) and "model_provider" not in given
        )
        # A compacting session sends its items to OpenAI as they are, so they must hold no record.
        self._stores_records = not hasattr(options.get("session"), "run_compaction")
        self.open: dict[tuple[Any, Adapter], AgentRun] = {}
        """The open runs, by the SDK's context and the agent's adapter. An agent that is called as a
        tool gets a new context."""
        self.loop: asyncio.AbstractEventLoop | None = None
        """The loop on which the runs have started."""
        self.entered = ExitStack()
        """Undoes `Run.enter`, so that the caller's next run is no child of these."""
        paused = input.get_interruptions() if isinstance(input, RunState) else []
        self._interruptions = paused
        for each in paused:  # it has been shown, so drop this copy of the arguments
            provider_data(each.raw_item).pop(PENDING, None)
        settings = self.options["run_config"].model_settings
        self.needed = [
            str(settings and settings.tool_choice),
            *(each.name or "" for each in paused),
        ]
        """The tools that the SDK needs even if they are hidden: forced or paused ones."""

    def run_of(
        self,
        agent: Agent[Any],
        adapter: Adapter,
        context: RunContextWrapper[Any],
        tools: list[ToolSchema],
    ) -> AgentRun:
        """Return an agent's run, and start it at that agent's first step."""
        if known := self.open.get((context, adapter)):
            # The agents that this one called as tools in its last step have ended.
            for key, other in [*self.open.items()]:
                if other is not known and known.run.agent in other.run.agent.lineage():
                    self.open.pop(key).run.close()
            return known
        self.loop = asyncio.get_running_loop()
        # One sub-agent may have several paused runs. Each context has the answers to its own calls.
        own = [each for each in self._interruptions if _is_answered_in(context, each)]
        items = [*context.turn_input, *(each.raw_item for each in own or self._interruptions)]
        stored_records = [provider_data(item).get(RECORDS) for item in items]
        # Recover unlocks from the calls only if the records were stripped. If only another agent
        # has a record, the history is intact and the calls are that agent's.
        history: list[Any] = [] if any(stored_records) else [dict(item) for item in items]
        # After a handoff, the new agent is a sibling of the agent that handed off.
        earlier = [each.run for (key, _), each in self.open.items() if key is context]
        run = Run(
            adapter,
            agent.name,
            context=context.context,
            tools=tools,
            records=[
                by_agent.get(agent.name)
                for by_agent in stored_records
                if isinstance(by_agent, dict)
            ],
            history=[
                (c["name"], c["arguments"]) for c in history if c.get("type") == "function_call"
            ],
            beside=earlier[0] if earlier else None,
        )
        self.open[context, adapter] = AgentRun(
            agent,
            run,
            self._stores_records,
            Answers(run, self._interruptions),
            self.options["run_config"],
        )
        return self.open[context, adapter]

    def close(self, result: RunResult | RunResultStreaming | None) -> None:
        """Close the runs, and store all their records with each call that waits for approval."""
        runs = [*self.open.values()]
        by_agent = {each.name: each.run.record(alone=True) for each in runs}
        # A record delays a compaction, so there it is stored only to keep an approval request.
        must_store = self._stores_records or any(e.run.approvals.open_tools() for e in runs)
        for interruption in result.interruptions if result and by_agent and must_store else ():
            item: Any = interruption.raw_item
            if not isinstance(item, dict):
                item.provider_data = {
                    **provider_data(item),
                    RECORDS: by_agent | _records_of_callers(item, runs),
                    **_approval_request_data(item, runs),
                }
        # Calls are normally reported with the next request, but a run's final calls have none.
        if result and not result.interruptions:
            for (context, _), each in self.open.items():
                is_last = context is result.context_wrapper and each.agent is result.last_agent
                if is_last and each.step:
                    each.step.report(result.to_input_list())
        for each in runs:
            each.run.close()
        self.entered.close()

    def context(self) -> Context:
        """Return a copy of the current context in which these are the current runs."""
        context = copy_context()
        context.run(current_runs.set, self)
        return context

    async def close_provider(self) -> None:
        """Close the default model provider. The SDK takes it for the caller's, as we pass it in."""
        if self._owns_provider:
            try:
                await self.options["run_config"].model_provider.aclose()
            except Exception as error:  # its message may hold a request's data
                logger.warning("The model provider could not be closed: %s", type(error).__name__)


def _is_answered_in(context: RunContextWrapper[Any], call: ToolApprovalItem) -> bool:
    return context.is_tool_approved(call.qualified_name or "", call.call_id or "") is not None


def _records_of_callers(call: Any, runs: list[AgentRun]) -> dict[str, Any]:
    """Return the records of the run that waits at a call, and of the runs above it, by name."""
    waiting = [e.run.agent for e in runs if e.run.approvals.waiting(getattr(call, "call_id", ""))]
    lineage = [*waiting[0].lineage()] if waiting else []
    return {each.name: each.run.record(alone=True) for each in runs if each.run.agent in lineage}


def _approval_request_data(call: Any, runs: list[AgentRun]) -> dict[str, Any]:
    """Return a paused call's approval request as `provider_data`, for the user who decides."""
    for each in runs:
        waiting = each.run.approvals.waiting(getattr(call, "call_id", ""))
        if waiting and (waiting[0].reason or waiting[0].arguments):  # else it is from a record
            return {PENDING: waiting[0].model_dump(exclude={"token"})}
    return {}


class PaletteRunner:
    """The SDK's `Runner`, for runs in which any agent is a `PaletteAgent`."""

    @staticmethod
    async def run(starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        """Take the arguments of `Runner.run`, and return its result."""
        runs, result = Runs(input, options), None
        token = current_runs.set(runs)
        try:
            result = await Runner.run(starting_agent, input, **runs.options)
            return result
        finally:
            current_runs.reset(token)
            runs.close(result)
            await runs.close_provider()

    @staticmethod
    def run_sync(starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        """Take the arguments of `Runner.run_sync`, and return its result."""
        runs, result = Runs(input, options), None
        try:
            # The SDK reuses the thread's event loop, to which its client's connections belong.
            result = runs.context().run(
                lambda: Runner.run_sync(starting_agent, input, **runs.options)
            )
            return result
        finally:
            runs.close(result)
            if runs.loop and not runs.loop.is_closed():
                runs.loop.run_until_complete(runs.close_provider())

    @staticmethod
    def run_streamed(
        starting_agent: Agent[Any], input: Any, *more: Any, **options: Any
    ) -> RunResultStreaming:
        """Take the arguments of `Runner.run_streamed`, and return its result."""
        given = signature(Runner.run_streamed).bind(starting_agent, input, *more, **options)
        runs = Runs(input, dict([*given.arguments.items()][2:]))
        result = runs.context().run(
            lambda: Runner.run_streamed(starting_agent, input, **runs.options)
        )

        def close(task: asyncio.Task[Any]) -> None:
            runs.close(result)
            _closing.add(closing := task.get_loop().create_task(runs.close_provider()))
            closing.add_done_callback(_closing.discard)

        if result.run_loop_task:
            result.run_loop_task.add_done_callback(close)
        return result
