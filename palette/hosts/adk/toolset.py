"""The toolset, which gives ADK the framework tools and the runtime tools at each step."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.tools import BaseTool, FunctionTool, ToolContext
from google.adk.tools.base_toolset import BaseToolset

from palette import Palette, ToolSchema
from palette.hosts import Adapter, Parent, Setup, Tenant
from palette.hosts.adk.callbacks import attach, edits_request, has_hooks
from palette.hosts.adk.runs import AgentRun, RuntimeTool

logger = logging.getLogger("palette")


class PaletteToolset(BaseToolset):
    """Adds tool discovery to an ADK agent. Each of its runs becomes an agent of the palette.

    `call.context` is the invocation's `ReadonlyContext`, with its `user_id` and `state`.

    Args:
        palette: The palette.
        tools: Your own tools, functions and toolsets, to be hidden and searched.
        fixed: Never change the tool list, which preserves the prompt cache. The model calls found
            tools through `tool_call`. If false, each unlock adds to the list.
        small_model: For a model that cannot drive a search. The list grows, there is no catalog,
            and each message of the user is searched before the model sees it.
        setup: Called with each run's agent before its first step, to add restrictions or tools.
        parent: The parent of each run's agent, or a function that returns it for the context.
        tenant: The tenant of each run, or a function that returns it for the context.
        programs: Patterns of the runtime's tools that Code Mode programs may call.

    Raises:
        ValueError: Several of the toolsets need a sign-in of their own.
    """

    def __init__(
        self,
        palette: Palette,
        *,
        tools: Sequence[BaseTool | BaseToolset | Callable[..., Any]] = (),
        fixed: bool = True,
        small_model: bool = False,
        setup: Setup | None = None,
        parent: Parent | None = None,
        tenant: Tenant | None = None,
        programs: Sequence[str] | None = None,
    ) -> None:
        super().__init__(disable_invocation_cache=True)
        self._adapter = Adapter(
            palette, fixed, setup, parent, programs, tenant=tenant, small_model=small_model
        )
        framework_tools = [
            t if isinstance(t, BaseTool | BaseToolset) else FunctionTool(t) for t in tools
        ]
        self._tools = [each for each in framework_tools if isinstance(each, BaseTool)]
        self._toolsets = [each for each in framework_tools if isinstance(each, BaseToolset)]
        self.get_auth_config()

    def get_auth_config(self) -> Any:
        configs = [*filter(None, (each.get_auth_config() for each in self._toolsets))]
        if any(other != configs[0] for other in configs):
            raise ValueError(
                "ADK asks a toolset for one sign-in, and these need several. Keep one of them in "
                "PaletteToolset, and give the others to the agent directly."
            )
        return configs[0] if configs else None

    async def get_tools(self, readonly_context: ReadonlyContext | None = None) -> list[BaseTool]:
        """Begin a step, starting the run if necessary, and return the tools that ADK needs."""
        context = readonly_context
        if context is None:
            return []  # outside a run there is no agent
        framework_tools = [*self._tools]
        for toolset in self._toolsets:
            try:
                framework_tools += await toolset.get_tools_with_prefix(context)
            except Exception:  # if it propagated, ADK would continue without any of these tools
                logger.exception("The toolset %s failed to load", type(toolset).__name__)
        schemas = [*filter(None, map(_schema, framework_tools))]
        invocation = context._invocation_context  # noqa: SLF001
        if invocation.live_request_queue:
            raise ValueError(
                "PaletteToolset cannot hide tools in a live run, which has no callback before the "
                "model. Give that agent the few tools that it needs directly."
            )
        attach(invocation)
        agent_run = AgentRun.of(context) or AgentRun(self._adapter, context, schemas)
        agent_run.framework_tools, agent_run.tools = (
            {tool.name: tool for tool in framework_tools},
            schemas,
        )
        if has_hooks(invocation):
            agent_run.needed_hidden = None  # the user's hooks must see every tool
        else:
            agent_run.needed_hidden = [*agent_run.paused_tools, *_forced(invocation)]
        direct = getattr(invocation.agent, "tools", ())
        direct_names = {*map(_name, direct), *agent_run.direct_names}
        parts = (context.user_content and context.user_content.parts) or ()
        message = " ".join(part.text for part in parts if part.text)
        step = agent_run.run.step(schemas, direct_names, agent_run.needed_hidden, message)
        if agent_run.needed_hidden is not None:
            framework_tools = [
                tool for tool in framework_tools if _is_given_to_adk(tool, agent_run)
            ]
        runtime_tools = [RuntimeTool(agent_run, schema) for schema in step.schemas()]
        return [*map(agent_run.wrap_if_needed, framework_tools), *runtime_tools]

    async def process_llm_request(self, *, tool_context: ToolContext, llm_request: Any) -> None:
        # If the run could not start, ADK only logged the error. Try again here, where it is raised.
        if not AgentRun.of(tool_context):
            await self.get_tools(tool_context)
        for toolset in self._toolsets:
            await toolset.process_llm_request(tool_context=tool_context, llm_request=llm_request)

    async def close(self) -> None:
        for toolset in self._toolsets:
            await toolset.close()


def _forced(invocation: Any) -> list[str]:
    """Return the tools that the agent's config tells the model to call."""
    config = invocation.agent.generate_content_config
    calling = config and config.tool_config and config.tool_config.function_calling_config
    return [*((calling and calling.allowed_function_names) or ())]


def _is_given_to_adk(tool: BaseTool, agent_run: AgentRun) -> bool:
    """Tell whether ADK needs a framework tool in this step.

    A tool that edits the request is needed even while it is hidden, so that its edits still apply.
    """
    is_needed = tool.name in (agent_run.needed_hidden or ())
    return edits_request(tool) or is_needed or agent_run.run.current_step.permits(tool.name)


def _name(tool: Any) -> str:
    return str(getattr(tool, "name", None) or getattr(tool, "__name__", ""))


def _schema(tool: BaseTool) -> ToolSchema | None:
    if (declared := tool._get_declaration()) is None:  # noqa: SLF001
        return None
    parameters = declared.parameters_json_schema or {"type": "object", "properties": {}}
    if declared.parameters:
        parameters = declared.parameters.json_schema.model_dump(
            mode="json", by_alias=True, exclude_none=True
        )
    return ToolSchema(name=tool.name, description=declared.description or "", parameters=parameters)
