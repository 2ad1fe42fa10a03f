"""Shows the user's hooks their own tool, where the SDK holds a copy that passes the runtime.

A hook may tell tools apart with `is`, and would otherwise stop applying once a guard is added.
"""

from typing import Any

from palette.hosts.stand_in import StandIn

ORIGINAL = "palette_original"
"""The attribute by which a copy of a tool refers to the tool."""


class _Hooks(StandIn):
    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        await self.original.on_tool_start(context, agent, getattr(tool, ORIGINAL, tool))

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        await self.original.on_tool_end(context, agent, getattr(tool, ORIGINAL, tool), result)


def with_original_tools(hooks: Any) -> Any:
    """Return a proxy for a run's or an agent's hooks. None stays None."""
    return hooks if hooks is None or type(hooks) is _Hooks else _Hooks(hooks)
