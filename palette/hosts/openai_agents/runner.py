"""A runner that ends the palette's runs, as the SDK has no hook for a run that fails."""

import asyncio
from contextvars import ContextVar, copy_context
from typing import Any

from agents import Agent, RunContextWrapper, Runner, RunResult, RunResultStreaming, RunState

from palette import ToolSchema
from palette.hosts import Adapter, Run, run_blocking
from palette.hosts.openai_agents.model import (
    PENDING,
    RECORDS,
    AgentRun,
    provider_data,
    with_boundary,
)

current: ContextVar["Runs"] = ContextVar("runs")


class Runs:
    """The palette's runs within one call of the runner."""

    def __init__(self, input: Any, options: dict[str, Any]) -> None:
        self.options = {**options, "run_config": with_boundary(options.get("run_config"))}
        # A compacting session sends its items to OpenAI as they are, so they must hold no record.
        self._stores_records = not hasattr(options.get("session"), "run_compaction")
        self.open: dict[tuple[Any, Adapter], AgentRun] = {}
        """By the SDK's context, which is new for an agent called as a tool, and by agent."""
        self.context = copy_context()
        self.context.run(current.set, self)
        paused = input.get_interruptions() if isinstance(input, RunState) else []
        self._paused = [each.raw_item for each in paused]
        for item in self._paused:
            provider_data(item).pop(PENDING, None)  # it has been shown, and holds the arguments
        settings = self.options["run_config"].model_settings
        self.needed = [
            str(settings and settings.tool_choice),
            *(each.name or "" for each in paused),
        ]
        """The tools that the SDK must hold, even if they are hidden."""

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
        items = [*context.turn_input, *self._paused]
        stamps = [provider_data(item).get(RECORDS) for item in items]
        # With another agent's record, the history is intact, and its calls are not this agent's.
        history: list[Any] = [] if any(stamps) else [dict(item) for item in items]
        # After a handoff, the new agent goes beside the one that handed over.
        earlier = [each.run for (key, _), each in self.open.items() if key is context]
        run = Run(
            adapter,
            agent.name,
            context=context.context,
            tools=tools,
            records=[stamp.get(agent.name) for stamp in stamps if isinstance(stamp, dict)],
            history=[
                (c["name"], c["arguments"]) for c in history if c.get("type") == "function_call"
            ],
            beside=earlier[0] if earlier else None,
        )
        self.open[context, adapter] = AgentRun(agent, run, self._stores_records)
        return self.open[context, adapter]

    def close(self, result: RunResult | RunResultStreaming | None) -> None:
        """End the runs. A call that waits for approval takes the record of each along."""
        runs = [*self.open.values()]
        stamp = {each.name: each.run.record() for each in runs}
        for interruption in result.interruptions if result and stamp else ():
            item: Any = interruption.raw_item
            if not isinstance(item, dict):
                item.provider_data = {**provider_data(item), RECORDS: stamp, **_shown(item, runs)}
        if result and not result.interruptions:  # the calls that ended it had no next request
            for (context, _), each in self.open.items():
                is_last = context is result.context_wrapper and each.agent is result.last_agent
                if is_last and each.step:
                    each.step.report(result.to_input_list())
        for each in runs:
            each.run.close()


def _shown(call: Any, runs: list[AgentRun]) -> dict[str, Any]:
    """Return what a guard has asked about a paused call, for the person who decides."""
    for each in runs:
        pending = each.run.calls.asked.get(getattr(call, "call_id", ""))
        if pending and not pending.seal:
            return {PENDING: pending.model_dump(include={"id", "name", "arguments", "reason"})}
    return {}


class PaletteRunner:
    """The SDK's `Runner`, for runs in which any agent is a `PaletteAgent`."""

    @staticmethod
    async def run(starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        """Take the arguments of `Runner.run`, and return its result."""
        runs, result = Runs(input, options), None
        try:
            running = Runner.run(starting_agent, input, **runs.options)
            result = await asyncio.create_task(running, context=runs.context)
            return result
        finally:
            runs.close(result)

    @staticmethod
    def run_sync(starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        """Take the arguments of `Runner.run_sync`, and return its result."""
        return run_blocking(PaletteRunner.run(starting_agent, input, **options))

    @staticmethod
    def run_streamed(starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        """Take the arguments of `Runner.run_streamed`, and return its result."""
        runs = Runs(input, options)
        result = runs.context.run(
            lambda: Runner.run_streamed(starting_agent, input, **runs.options)
        )
        if result.run_loop_task:
            result.run_loop_task.add_done_callback(lambda _: runs.close(result))
        return result
