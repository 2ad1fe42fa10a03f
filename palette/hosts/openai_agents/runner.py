"""A runner that ends the palette's runs, as the SDK has no hook for a run that fails."""

import asyncio
from contextvars import ContextVar, copy_context
from typing import Any

from agents import Agent, RunContextWrapper, Runner, RunResult, RunResultStreaming, RunState

from palette import ToolSchema
from palette.hosts import Adapter, Run, run_blocking
from palette.hosts.openai_agents.model import RECORDS, AgentRun, provider_data, with_boundary

current: ContextVar["Runs"] = ContextVar("runs")


class Runs:
    """The palette's runs within one call of the runner."""

    def __init__(self, input: Any, options: dict[str, Any]) -> None:
        self.options = {**options, "run_config": with_boundary(options.get("run_config"))}
        self.open: dict[tuple[Any, str], AgentRun] = {}
        """By the SDK's context, which is new for an agent called as a tool, and by name."""
        self.context = copy_context()
        self.context.run(current.set, self)
        paused = input.get_interruptions() if isinstance(input, RunState) else []
        self._paused = [each.raw_item for each in paused]

    def part_of(
        self, adapter: Adapter, name: str, context: RunContextWrapper[Any], tools: list[ToolSchema]
    ) -> AgentRun:
        """Return an agent's run, and start it at that agent's first step."""
        if part := self.open.get((context, name)):
            # The agents that this one called as tools in its last step have ended.
            for key, other in [*self.open.items()]:
                if other is not part and part.run.agent in other.run.agent.lineage():
                    self.open.pop(key).run.close()
            return part
        stamps = [provider_data(item).get(RECORDS) for item in (*context.turn_input, *self._paused)]
        # After a handoff, the new agent goes beside the one that handed over.
        earlier = [part.run for (each, _), part in self.open.items() if each is context]
        run = Run(
            adapter,
            name,
            context=context.context,
            tools=tools,
            records=[stamp.get(name) for stamp in stamps if isinstance(stamp, dict)],
            beside=earlier[0] if earlier else None,
        )
        self.open[context, name] = AgentRun(name, run)
        return self.open[context, name]

    def close(self, result: RunResult | RunResultStreaming | None) -> None:
        """End the runs. A call that waits for approval takes the record of each along."""
        stamp = {part.name: part.run.record() for part in self.open.values()}
        for each in result.interruptions if result and stamp else ():
            item: Any = each.raw_item
            if not isinstance(item, dict):
                item.provider_data = {**provider_data(item), RECORDS: stamp}
        if result and not result.interruptions:  # the calls that ended it had no next request
            last = self.open.get((result.context_wrapper, result.last_agent.name))
            if last and last.step:
                last.step.report(result.to_input_list())
        for part in self.open.values():
            part.run.close()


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
