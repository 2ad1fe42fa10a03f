"""The agent, which gives the SDK the tools of its run at each step."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agents import Agent, FunctionTool, RunContextWrapper, Tool, ToolsToFinalOutputResult, UserError
from agents.mcp import MCPUtil

from palette import Palette, ToolSchema
from palette.hosts import TOOL_CALL, Adapter, Parent, Setup, Tenant
from palette.hosts.openai_agents.model import OWNER, at_boundary, with_boundary
from palette.hosts.openai_agents.runner import current
from palette.hosts.openai_agents.step import Step, by_name, is_discovery, is_enabled


@dataclass(kw_only=True)
class PaletteAgent(Agent[Any]):
    """An `Agent` whose part in each run is an agent of the palette. Run it with `PaletteRunner`.

    `call.context` is the run's `context`. The other arguments are those of `Agent`.

    Attributes:
        palette: The palette.
        hidden_tools: Your own function tools, to be hidden and searched.
        fixed: Never change the tool list, and reach what a search finds through `tool_call`. By
            default, that is done for Claude only.
        setup: Called with each run's agent before its first step, to restrict or equip it.
        parent: The agent to put runs under, or a function that gives it for the context.
        tenant: The tenant of each run, or a function that gives it for the context.
        programs: Patterns of the runtime's tools that Code Mode programs may call.
    """

    palette: Palette
    hidden_tools: list[FunctionTool] = field(default_factory=list)
    fixed: bool | None = None
    setup: Setup | None = None
    parent: Parent | None = None
    tenant: Tenant | None = None
    programs: list[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[no-untyped-call]
        if not all(isinstance(tool, FunctionTool) for tool in self.hidden_tools):
            raise TypeError("hidden_tools takes FunctionTools. Use @function_tool on a function.")
        self._adapter = Adapter(
            self.palette, self.fixed, self.setup, self.parent, self.programs, tenant=self.tenant
        )

    def as_tool(self, *positional: Any, **named: Any) -> FunctionTool:
        if named.get("run_config"):  # otherwise it inherits the caller's
            named["run_config"] = with_boundary(named["run_config"])
        return super().as_tool(*positional, **named)

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        others = await super().get_all_tools(run_context)
        own: dict[str, Any] = by_name(self.hidden_tools)
        if (runs := current.get(None)) is None:
            return [*others, *own.values()]  # a RunState is being read; its run will ask again
        # The SDK does both only for an agent's own `tools`.
        own = {
            name: MCPUtil._apply_agent_approval_policy(tool, self)  # noqa: SLF001
            for name, tool in own.items()
            if await is_enabled(tool, run_context, self)
        }
        schemas = [
            ToolSchema(name=name, description=tool.description, parameters=tool.params_json_schema)
            for name, tool in own.items()
        ]
        agent_run = runs.run_of(self, self._adapter, run_context, schemas)
        run = agent_run.run
        run.boundary.offer(schemas)
        # Only a subclass can filter what this method returns. Otherwise hidden tools can stay out.
        is_filtered = type(self).get_all_tools is not PaletteAgent.get_all_tools
        needed = None if is_filtered else [*runs.needed, str(self.model_settings.tool_choice)]
        agent_run.step = step = Step(run, self.palette.runtime, own)
        ours = step.hold({tool.name for tool in others}, needed)
        setattr(step.tools[TOOL_CALL], OWNER, agent_run)
        run.enter()  # the tasks of this step's calls inherit it
        return [*others, *ours]

    async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str | None:
        if current.get(None) is None:
            text = "Run a PaletteAgent with PaletteRunner, which takes Runner's arguments."
            raise UserError(text)
        return await super().get_system_prompt(run_context)

    def __getattribute__(self, name: str) -> Any:
        """Give the SDK our forms of two fields during a run. The fields themselves never change."""
        value = super().__getattribute__(name)
        if name not in ("model", "tool_use_behavior") or current.get(None) is None:
            return value
        if name == "model":
            return at_boundary(value)
        is_ours = isinstance(value, partial) and value.func is _after_calls
        return value if value == "run_llm_again" or is_ours else partial(_after_calls, value)


def _after_calls(behavior: Any, context: RunContextWrapper[Any], results: list[Any]) -> Any:
    """Apply the user's `tool_use_behavior` to the agent's work, which a search is not."""
    work = [each for each in results if not is_discovery(each.tool)]
    if callable(behavior) and work:
        return behavior(context, work)
    if isinstance(behavior, dict):
        names = set(behavior.get("stop_at_tool_names", ()))
        work = [each for each in work if names & {each.tool.name, each.tool.qualified_name}]
    if not work:
        return ToolsToFinalOutputResult(is_final_output=False)
    return ToolsToFinalOutputResult(is_final_output=True, final_output=work[0].output)
