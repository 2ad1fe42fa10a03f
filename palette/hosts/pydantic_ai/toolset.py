"""The toolset as the user gives it. Each run gets a `RunToolset` of its own in its place."""

from collections.abc import Sequence
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai._run_context import get_current_run_context
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ToolFailed
from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, ToolsetTool

from palette import Palette
from palette.hosts import Adapter, Parent, Setup, Tenant
from palette.hosts.pydantic_ai.run_toolset import RUNS, TOOLSET_ID, RunToolset, Tools


class PaletteToolset(AbstractToolset[Any]):
    """`PaletteCapability` as a toolset, with the same arguments. Its list can only grow.

    Raises:
        ValueError: `fixed` is set, which needs the capability.
    """

    def __init__(
        self,
        palette: Palette,
        *,
        toolsets: Sequence[AbstractToolset[Any]] = (),
        fixed: bool = False,
        setup: Setup | None = None,
        parent: Parent | None = None,
        tenant: Tenant | None = None,
        programs: Sequence[str] | None = None,
    ) -> None:
        if fixed:
            raise ValueError(
                "A toolset cannot reach the model, and so cannot keep a fixed list. Give the agent "
                "capabilities=[PaletteCapability(palette, fixed=True)], with the same arguments."
            )
        pauses = ApprovalRequired, CallDeferred
        self.adapter = Adapter(palette, fixed, setup, parent, programs, pauses, tenant=tenant)
        self.has_boundary = False
        self._own = toolsets[0] if len(toolsets) == 1 else CombinedToolset([*toolsets])

    @property
    def id(self) -> str:
        return TOOLSET_ID

    async def for_run(self, ctx: RunContext[Any]) -> AbstractToolset[Any]:
        outer = get_current_run_context()
        enclosing = RUNS.get(outer.run_id) if outer and outer.tool_call_id else None
        return RunToolset(self.adapter, await self._own.for_run(ctx), enclosing, self.has_boundary)

    async def get_tools(self, ctx: RunContext[Any]) -> Tools:
        return {}  # outside a run there is no agent

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        raise ToolFailed(f"{name} can be called only during a run.")
