"""The agent, which gives the SDK the tools of its run at each step."""

from collections import Counter
from collections.abc import Iterable
from copy import copy, deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from agents import (
    Agent,
    FunctionTool,
    RunConfig,
    RunContextWrapper,
    TContext,
    Tool,
    ToolsToFinalOutputResult,
    UserError,
)
from agents._tool_identity import resolve_tool_name_collisions
from agents.mcp import MCPUtil

from palette import Palette, ToolSchema
from palette.hosts import TOOL_CALL, Adapter, Parent, Setup, Tenant
from palette.hosts.openai_agents.hooks import with_original_tools
from palette.hosts.openai_agents.model import OWNER, with_boundary, with_model_proxy
from palette.hosts.openai_agents.runner import current_runs
from palette.hosts.openai_agents.step import StepTools, by_name, is_discovery, is_enabled

_MARKS = "palette_marks"


@dataclass(kw_only=True)
class PaletteAgent(Agent[TContext]):
    """An `Agent` with tool discovery. Run it with `PaletteRunner`.

    Each of its runs becomes an agent of the palette. `call.context` is the run's `context`.
    The other arguments are those of `Agent`.

    Attributes:
        palette: The palette.
        hidden_tools: Your own function tools, to be hidden and searched.
        fixed: Never change the tool list, which preserves the prompt cache. The model calls found
            tools through `tool_call`. If false, each unlock adds to the list.
        small_model: For a model that cannot drive a search. The list grows, there is no catalog,
            and each message of the user is searched before the model sees it.
        setup: Called with each run's agent before its first step, to add restrictions or tools.
        parent: The parent of each run's agent, or a function that returns it for the context.
        tenant: The tenant of each run, or a function that returns it for the context.
        programs: Patterns of the runtime's tools that Code Mode programs may call.
    """

    palette: Palette
    hidden_tools: list[FunctionTool] = field(default_factory=list)
    fixed: bool = True
    small_model: bool = False
    setup: Setup | None = None
    parent: Parent | None = None
    tenant: Tenant | None = None
    programs: list[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[no-untyped-call]
        if not all(isinstance(tool, FunctionTool) for tool in self.hidden_tools):
            raise TypeError("hidden_tools takes FunctionTools. Use @function_tool on a function.")
        self._adapter = Adapter(
            self.palette,
            self.fixed,
            self.setup,
            self.parent,
            self.programs,
            tenant=self.tenant,
            small_model=self.small_model,
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Share the palette with the copy. The SDK's items refer to their agent, and get copied."""
        memo.update({id(each): each for each in (self.palette, self.parent, self._adapter)})
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(deepcopy(vars(self), memo))
        return twin

    def as_tool(self, *positional: Any, **named: Any) -> FunctionTool:
        if named.get("run_config"):  # otherwise it inherits the caller's
            named["run_config"] = with_boundary(named["run_config"])
        if "hooks" in named:
            named["hooks"] = with_original_tools(named["hooks"])
        return super().as_tool(*positional, **named)

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        """Begin a step, starting the run if necessary, and return the step's tools."""
        direct_tools = await super().get_all_tools(run_context)
        framework_tools: dict[str, Any] = by_name(self.hidden_tools)
        runs = current_runs.get(None)
        if runs is None:
            # The SDK is loading a `RunState`. It calls this method again when the run resumes.
            return [*direct_tools, *map(self._with_policy, framework_tools.values())]
        # The SDK applies the approval policy and `is_enabled` only to `tools`, so do both here.
        enabled = [t for t in self.hidden_tools if await is_enabled(t, run_context, self)]
        enabled_ids = {*map(id, enabled)}
        framework_tools = {
            name: self._with_policy(tool)
            for name, tool in framework_tools.items()
            if id(tool) in enabled_ids
        }
        schemas = [
            ToolSchema(name=name, description=tool.description, parameters=tool.params_json_schema)
            for name, tool in framework_tools.items()
        ]
        agent_run = runs.run_of(self, self._adapter, run_context, schemas)
        run = agent_run.run
        # Only a subclass can filter this method's result. Without one, the SDK need not be given
        # the hidden tools.
        is_filtered = type(self).get_all_tools is not PaletteAgent.get_all_tools
        paused = run.approvals.open_tools()
        needed = (
            None if is_filtered else [*runs.needed, *paused, str(self.model_settings.tool_choice)]
        )
        await agent_run.answers.take_refusals(run_context)
        agent_run.step = step = StepTools(
            run, self.palette, framework_tools, run_context, agent_run.answers
        )
        _check_names(enabled, direct_tools, runs.options["run_config"])
        # As in the SDK, a tool of the agent's own takes the name from an MCP server's.
        taken = framework_tools.keys() - {tool.name for tool in self.tools}
        direct_tools = [tool for tool in direct_tools if tool.name not in taken]
        message = _latest_message(run_context) if self.small_model else ""
        step_tools = step.build_tools(
            schemas, {tool.name for tool in direct_tools}, needed, message
        )
        setattr(step.tools[TOOL_CALL], OWNER, agent_run)
        runs.entered.push(run.enter())  # the tasks of this step's calls inherit it
        return [*direct_tools, *step_tools]

    async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str | None:
        if current_runs.get(None) is None:
            text = "Run a PaletteAgent with PaletteRunner, which takes Runner's arguments."
            raise UserError(text)
        return await super().get_system_prompt(run_context)

    async def _get_mcp_tool_reserved_names(self, run_context: RunContextWrapper[Any]) -> set[str]:
        reserved = await super()._get_mcp_tool_reserved_names(run_context)
        return reserved | {tool.name for tool in self.hidden_tools}

    def _with_policy(self, tool: FunctionTool) -> Tool:
        return MCPUtil._apply_agent_approval_policy(tool, self)  # noqa: SLF001

    def __getattribute__(self, name: str) -> Any:
        """Keep the markers in `tools` current, and wrap three other fields during a run."""
        value = super().__getattribute__(name)
        if name == "tools" and isinstance(value, list):
            value = vars(self)[name] = _with_markers(value, vars(self).get("hidden_tools", ()))
        if name not in ("model", "hooks", "tool_use_behavior") or current_runs.get(None) is None:
            return value
        if name == "model":
            return with_model_proxy(value)
        if name == "hooks":
            return with_original_tools(value)
        is_already_wrapped = isinstance(value, partial) and value.func is _after_calls
        return (
            value
            if value == "run_llm_again" or is_already_wrapped
            else partial(_after_calls, value)
        )


def _with_markers(tools: list[Any], hidden: Iterable[Any]) -> list[Any]:
    """Return `tools` with a disabled copy of each hidden tool that is an agent.

    To load a paused sub-agent, the SDK looks for it only there.
    """
    wanted = [each for each in hidden if getattr(each, "_is_agent_tool", False)]
    marked = [getattr(each, _MARKS) for each in tools if hasattr(each, _MARKS)]
    if [*map(id, marked)] == [*map(id, wanted)]:
        return tools
    return [*(each for each in tools if not hasattr(each, _MARKS)), *map(_marker, wanted)]


def _marker(agent_tool: FunctionTool) -> FunctionTool:
    marker = copy(agent_tool)
    marker.name, marker.is_enabled = f"hidden_{agent_tool.name}", False
    setattr(marker, _MARKS, agent_tool)
    return marker


def _check_names(hidden: list[Any], direct: list[Any], config: RunConfig) -> None:
    """Have the SDK judge a name that a hidden tool shares, as it is given only one such tool."""
    counts = Counter(tool.name for tool in (*hidden, *direct))
    if shared := {tool.name for tool in hidden if counts[tool.name] > 1}:
        clashing = [tool for tool in (*hidden, *direct) if tool.name in shared]
        resolve_tool_name_collisions(clashing, collision_policy=config.tool_name_collision_policy)


def _latest_message(context: RunContextWrapper[Any]) -> str:
    items: list[Any] = [dict(item) for item in context.turn_input]
    content = next((i["content"] for i in reversed(items) if i.get("role") == "user"), "")
    return content if isinstance(content, str) else " ".join(p.get("text", "") for p in content)


def _after_calls(behavior: Any, context: RunContextWrapper[Any], results: list[Any]) -> Any:
    """Apply the user's `tool_use_behavior`, ignoring calls of `tool_search` and `tool_call`."""
    work = [each for each in results if not is_discovery(each.tool)]
    runs = [each.run for (key, _), each in current_runs.get().open.items() if key is context]
    if runs and runs[-1].approvals.repeats():  # a paused handler has yet to give its result
        work = []
    if callable(behavior) and work:
        return behavior(context, work)
    if isinstance(behavior, dict):
        names = set(behavior.get("stop_at_tool_names", ()))
        work = [each for each in work if names & {each.tool.name, each.tool.qualified_name}]
    if not work:
        return ToolsToFinalOutputResult(is_final_output=False)
    return ToolsToFinalOutputResult(is_final_output=True, final_output=work[0].output)
