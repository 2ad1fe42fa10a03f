"""The agent, whose tools and instructions come from its run's session."""

from dataclasses import dataclass, field, replace
from functools import partial
from inspect import isawaitable
from typing import Any

from agents import Agent, FunctionTool, RunContextWrapper, Tool, ToolsToFinalOutputResult, UserError

from palette.hosts import Adapter, Parent, Run, Setup
from palette.hosts.openai_agents.runner import Runs, current
from palette.hosts.openai_agents.tools import Tools
from palette.manager import Palette
from palette.runtime import ToolSchema


@dataclass(kw_only=True)
class PaletteAgent(Agent[Any]):
    """An `Agent` whose part in each run is an agent of the palette. Run it with `PaletteRunner`.

    `call.context` is the run's `context`. The other arguments are those of `Agent`.

    Attributes:
        palette: The palette.
        hidden_tools: Your own function tools, to be hidden and searched.
        fixed: Never change the tool list, and reach what a search finds through `tool_call`.
        setup: Called with each run's agent before its first step, to restrict or equip it.
        parent: The agent to put runs under, or a function that gives it for the context.
    """

    palette: Palette
    hidden_tools: list[FunctionTool] = field(default_factory=list)
    fixed: bool = False
    setup: Setup | None = None
    parent: Parent | None = None

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[no-untyped-call]
        if not all(isinstance(tool, FunctionTool) for tool in self.hidden_tools):
            raise TypeError("hidden_tools takes FunctionTools. Use @function_tool on a function.")
        self._adapter = Adapter(self.palette, self.fixed, self.setup, self.parent)
        if not isinstance(self.tool_use_behavior, str):
            self.tool_use_behavior = partial(_by_real_names, self.tool_use_behavior)

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        others = await super().get_all_tools(run_context)
        if (runs := current.get(None)) is None:
            return others  # a RunState is being read; its run will ask again
        own = {t.name: t for t in self.hidden_tools if await self._is_enabled(t, run_context)}
        schemas = [
            ToolSchema(name=t.name, description=t.description, parameters=t.params_json_schema)
            for t in own.values()
        ]
        run = self._run(runs, run_context, schemas)
        run.offer(schemas)
        run.withhold(tool.name for tool in others)
        tools = Tools(self, run, own, runs)
        run.enter()  # the tasks of this step's calls inherit it
        return [*others, *map(tools.declare, run.session.schemas())]

    async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str | None:
        if (runs := current.get(None)) is None:
            raise UserError(
                "Run a PaletteAgent with PaletteRunner, which takes Runner's arguments."
            )
        ours = runs.open[run_context, self.name].session.instructions
        return (
            "\n\n".join(filter(None, [await super().get_system_prompt(run_context), ours])) or None
        )

    def _run(self, runs: Runs, context: RunContextWrapper[Any], tools: list[ToolSchema]) -> Run:
        # The agents that this one called as tools in its last step have ended.
        if run := runs.open.get((context, self.name)):
            for key, other in [*runs.open.items()]:
                if other is not run and run.agent in other.agent.lineage():
                    runs.open.pop(key).close()
            return run
        # After a handoff, the new agent goes beside the one that handed over.
        before = next((run for (each, _), run in runs.open.items() if each is context), None)
        run = runs.open[context, self.name] = Run(
            self._adapter,
            self.name,
            context=context.context,
            tools=tools,
            records=runs.records(self.name, context.turn_input),
            beside=before,
        )
        return run

    async def _is_enabled(self, tool: FunctionTool, context: RunContextWrapper[Any]) -> bool:
        rule = tool.is_enabled
        answer = rule(context, self) if callable(rule) else rule
        return bool(await answer if isawaitable(answer) else answer)


def _by_real_names(behavior: Any, context: RunContextWrapper[Any], results: list[Any]) -> Any:
    """Apply a `tool_use_behavior` to the tools behind `tool_call`."""
    real = current.get().real_tools
    results = [
        replace(each, tool=real.get(each.run_item.raw_item["call_id"], each.tool))
        for each in results
    ]
    if callable(behavior):
        return behavior(context, results)
    last = [each.output for each in results if each.tool.name in behavior["stop_at_tool_names"]]
    return ToolsToFinalOutputResult(bool(last), last[0] if last else None)
