"""A runner that ends the palette's runs, as the SDK has no hook for a run that fails."""

from collections.abc import Iterable
from contextvars import ContextVar, copy_context
from dataclasses import replace
from inspect import isawaitable
from typing import Any

from agents import (
    Agent,
    RunConfig,
    RunHooks,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    ToolApprovalItem,
    ToolErrorFormatterArgs,
)
from agents.util._approvals import parse_function_tool_arguments  # the SDK's own reading

from palette.hosts import Run
from palette.runtime import Pending, run_blocking

current: ContextVar["Runs"] = ContextVar("runs")


class Runs(RunHooks[Any]):
    """The palette's runs within one call of the runner. It passes all hooks on to the user's."""

    def __init__(self, input: Any, options: dict[str, Any]) -> None:
        self.hooks: RunHooks[Any] = options.get("hooks") or RunHooks()
        for name in dir(RunHooks):
            if name.startswith("on_") and name != "on_llm_end":
                setattr(self, name, getattr(self.hooks, name))
        config = options.get("run_config") or RunConfig()
        config = RunConfig(**config) if isinstance(config, dict) else config
        self._format_error = config.tool_error_formatter
        config = replace(
            config,
            tool_not_found_behavior="return_error_to_model",
            tool_error_formatter=self._word_error,
        )
        self.options = {**options, "hooks": self, "run_config": config}
        self.open: dict[tuple[Any, str], Run] = {}
        """By the SDK's context, which is new for an agent called as a tool, and by name."""
        self.real_tools: dict[str, Any] = {}
        """The tool behind each call of `tool_call`, by the call's id."""
        self.pending: dict[str, Pending] = {}
        """What the guards have asked, by the call's id."""
        self._run_of: dict[str, Run] = {}
        paused = input.get_interruptions() if isinstance(input, RunState) else []
        self._paused = [each.raw_item for each in paused]

    def records(self, name: str, history: Iterable[Any]) -> list[Any]:
        stamps = [_provider_data(item).get("palette") for item in (*history, *self._paused)]
        return [stamp.get(name) for stamp in stamps if isinstance(stamp, dict)]

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        if run := self.open.get((context, agent.name)):
            self._note_calls(run, context, agent, response.output)
        self._stamp(item for item in response.output if item.type in ("message", "function_call"))
        await self.hooks.on_llm_end(context, agent, response)

    def close(self, result: RunResult | RunResultStreaming | None) -> None:
        paused: list[Any] = [each.raw_item for each in (result.interruptions if result else ())]
        self._stamp(paused)
        for item in paused:  # an interruption has no place of its own for a reason
            if pending := self.pending.get(getattr(item, "call_id", "")):
                item.provider_data = {**_provider_data(item), "palette_pending": dict(pending)}
        for run in self.open.values():
            run.close()

    def _note_calls(self, run: Run, context: Any, agent: Any, output: Iterable[Any]) -> None:
        for call in (item for item in output if item.type == "function_call"):
            self._run_of[call.call_id] = run
            # The SDK pauses for arguments that it cannot read. Our tool answers those instead.
            is_unreadable = parse_function_tool_arguments(call.arguments) is None
            if is_unreadable and call.name in [schema.name for schema in run.session.schemas()]:
                context.approve_tool(ToolApprovalItem(agent=agent, raw_item=call))

    async def _word_error(self, error: ToolErrorFormatterArgs[Any]) -> str | None:
        worded = self._format_error(error) if self._format_error else None
        text = await worded if isawaitable(worded) else worded
        if text is None and error.kind == "tool_not_found" and error.call_id in self._run_of:
            return await self._run_of[error.call_id].explain_unknown(error.tool_name)
        return text

    def _stamp(self, items: Iterable[Any]) -> None:
        """Put the runs' records in each item's `provider_data`, which is stored but never sent."""
        stamp = {name: run.record() for (_, name), run in self.open.items()}
        for item in items:
            if stamp and not isinstance(item, dict):
                item.provider_data = {**_provider_data(item), "palette": stamp}


class PaletteRunner:
    """The SDK's `Runner`, for runs in which any agent is a `PaletteAgent`.

    Its methods take the same arguments. A call of an unknown tool is answered with an error, and
    does not end the run.
    """

    @staticmethod
    async def run(starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        """Take the arguments of `Runner.run`, and return its result."""
        runs, result = Runs(input, options), None
        token = current.set(runs)
        try:
            with Run.nesting():
                result = await Runner.run(starting_agent, input, **runs.options)
            return result
        finally:
            current.reset(token)
            runs.close(result)

    @staticmethod
    def run_sync(starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        """Take the arguments of `Runner.run_sync`, and return its result."""
        return run_blocking(PaletteRunner.run(starting_agent, input, **options))

    @staticmethod
    def run_streamed(starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        """Take the arguments of `Runner.run_streamed`, and return its result."""
        runs, context = Runs(input, options), copy_context()
        context.run(current.set, runs)
        result = context.run(lambda: Runner.run_streamed(starting_agent, input, **runs.options))
        if result.run_loop_task:
            result.run_loop_task.add_done_callback(lambda _: runs.close(result))
        return result


def _provider_data(item: Any) -> dict[str, Any]:
    data = (
        item.get("provider_data")
        if isinstance(item, dict)
        else getattr(item, "provider_data", None)
    )
    return data or {}
