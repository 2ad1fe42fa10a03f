"""The toolset, which gives ADK the user's own tools as they are, and the runtime's beside them."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.tools import BaseTool, FunctionTool, ToolContext
from google.adk.tools.base_toolset import BaseToolset

from palette import Palette, ToolSchema
from palette.hosts import Adapter, Parent, Setup, Tenant
from palette.hosts.adk.callbacks import attach
from palette.hosts.adk.runs import AgentRun, RuntimeTool

logger = logging.getLogger("palette")


class PaletteToolset(BaseToolset):
    """Makes each ADK agent's part in an invocation an agent of the palette.

    `call.context` is the invocation's `ReadonlyContext`, with its `user_id` and `state`.

    Args:
        palette: The palette.
        tools: Your own tools, functions and toolsets, to be hidden and searched.
        fixed: Never change the tool list, and reach what a search finds through `tool_call`.
        setup: Called with each run's agent before its first step, to restrict or equip it.
        parent: The agent to put runs under, or a function that gives it for the context.
        tenant: The tenant of each run, or a function that gives it for the context.
        programs: Patterns of the runtime's tools that Code Mode programs may call.

    Raises:
        ValueError: Several of the toolsets need a sign-in of their own.
    """

    def __init__(
        self,
        palette: Palette,
        *,
        tools: Sequence[BaseTool | BaseToolset | Callable[..., Any]] = (),
        fixed: bool = False,
        setup: Setup | None = None,
        parent: Parent | None = None,
        tenant: Tenant | None = None,
        programs: Sequence[str] | None = None,
    ) -> None:
        super().__init__(disable_invocation_cache=True)
        self._adapter = Adapter(palette, fixed, setup, parent, programs, tenant=tenant)
        own = [t if isinstance(t, BaseTool | BaseToolset) else FunctionTool(t) for t in tools]
        self._tools = [each for each in own if isinstance(each, BaseTool)]
        self._toolsets = [each for each in own if isinstance(each, BaseToolset)]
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
        if (context := readonly_context) is None:
            return []  # outside a run there is no agent
        own = [*self._tools]
        for toolset in self._toolsets:
            try:
                own += await toolset.get_tools_with_prefix(context)
            except Exception:  # or ADK would go on without any of our tools
                logger.exception("The toolset %s failed to load", type(toolset).__name__)
        schemas = [*filter(None, map(_schema, own))]
        invocation = context._invocation_context  # noqa: SLF001
        attach(invocation)
        part = AgentRun.of(context) or AgentRun(self._adapter, context, schemas)
        part.own, part.tools = {tool.name: tool for tool in own}, schemas
        part.run.boundary.offer(schemas)
        direct = getattr(invocation.agent, "tools", ())
        held = part.run.boundary.step({*map(_name, direct), *part.others})
        if invocation.live_request_queue:  # a live run has no callback that could shorten its list
            own = [tool for tool in own if part.run.boundary.permits(tool.name)]
        return [*own, *(RuntimeTool(part, schema) for schema in held)]

    async def process_llm_request(self, *, tool_context: ToolContext, llm_request: Any) -> None:
        if not AgentRun.of(tool_context):  # ADK has only logged why the run could not start
            await self.get_tools(tool_context)
        for toolset in self._toolsets:
            await toolset.process_llm_request(tool_context=tool_context, llm_request=llm_request)

    async def close(self) -> None:
        for toolset in self._toolsets:
            await toolset.close()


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
