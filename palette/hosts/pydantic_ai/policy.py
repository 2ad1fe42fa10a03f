"""Shows the rest of a Pydantic AI agent the tools that our list does not hold.

Filters, approval rules and hooks may be attached outside our toolset. To learn what they make of
a tool, we list the agent's whole toolset again while ours offers just that tool.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import RunContext, ToolCallPart, ToolDenied
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed, UserError
from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, ToolsetTool, WrapperToolset

from palette.hosts.pydantic_ai.call_order import CallOrder
from palette.hosts.pydantic_ai.definitions import Validator

Tools = dict[str, ToolsetTool[Any]]


@dataclass
class _Probe:
    owner: "Policy"
    offered: Tools
    reached: bool = False


_probe: ContextVar[_Probe | None] = ContextVar("probe", default=None)


class Policy:
    """Applies the agent's filters, approval rules and hooks to the calls of one run."""

    def __init__(self) -> None:
        self._call_order: dict[str | None, CallOrder] = defaultdict(CallOrder)
        self._in_flight = 0

    def offered(self) -> Tools | None:
        """Return what our toolset must list if a probe is under way, and otherwise None."""
        if (probe := _probe.get()) is None:
            return None
        if probe.owner is not self:
            return {}
        probe.reached = True
        return probe.offered

    async def probe(self, ctx: RunContext[Any], offered: Tools) -> tuple[Tools, list[str]] | None:
        """List the agent's tools while our toolset offers only `offered`.

        Returns:
            Those of `offered` that get through, by our names, and the names of the other tools.
            None means that our toolset is not among the agent's yet.
        """
        if ctx.tool_manager is None:
            return None
        token = _probe.set(probe := _Probe(self, offered))
        try:
            tools = await ctx.tool_manager.toolset.get_tools(ctx.tool_manager.ctx or ctx)
        finally:
            _probe.reset(token)
        return self.split(tools) if probe.reached else None

    def split(self, tools: Tools) -> tuple[Tools, list[str]]:
        ours, others = {}, []
        for name, tool in tools.items():
            if isinstance(mark := tool.args_validator, Validator) and mark.owner is self:
                ours[mark.name] = tool
            else:
                others.append(name)
        return ours, others

    async def dispatch(
        self, ctx: RunContext[Any], tool: ToolsetTool[Any], arguments: Any, id: str, approved: bool
    ) -> Any:
        """Have the framework make this call, as if the model had named the tool itself."""
        name, program = tool.tool_def.name, None if id == ctx.tool_call_id else ctx.tool_call_id
        try:
            passed, _ = await self.probe(ctx, {name: tool}) or ({}, [])
        except UserError:  # one of the agent's other tools has this name
            passed = {}
        if name not in passed or ctx.tool_manager is None:
            raise ToolFailed(f"Unknown tool {name!r}: no tool of that name is available.")
        outer = passed[name]
        manager = replace(
            ctx.tool_manager, tools={**(ctx.tool_manager.tools or {}), outer.tool_def.name: outer}
        )
        call = ToolCallPart(outer.tool_def.name, arguments, id)
        if program:
            self._check_call_limit(ctx)
        self._in_flight += bool(program)
        try:
            async with self._call_order[program].take(outer.tool_def.sequential):
                returned = await manager.handle_call(
                    call,
                    approved=approved,
                    metadata=None if program else ctx.tool_call_metadata,
                    wrap_validation_errors=not program,
                )
        finally:
            self._in_flight -= bool(program)
        if isinstance(returned, ToolDenied):
            raise ToolFailed(returned.message)
        if not program:
            ctx.usage.tool_calls -= 1  # the framework counts the `tool_call` around it too
        return returned

    def _check_call_limit(self, ctx: RunContext[Any]) -> None:
        if ctx.usage_limits:
            projected = copy(ctx.usage)
            projected.tool_calls += self._in_flight + 2  # this call, and the program itself
            ctx.usage_limits.check_before_tool_call(projected)


def may_filter(ctx: RunContext[Any], ours: AbstractToolset[Any]) -> bool:
    """Tell whether anything outside our toolset may drop its tools, so that a probe is needed."""
    plain = AbstractCapability.prepare_tools
    if any(type(each).prepare_tools is not plain for each in ctx.capabilities.values()):
        return True
    wrappers = next(_paths(ctx.tool_manager.toolset, ours), None) if ctx.tool_manager else None
    if wrappers is None:
        return True
    listing = [w for w in wrappers if type(w).get_tools is not WrapperToolset.get_tools]
    # Every agent has these two: its own tool search, and the one that calls `prepare_tools`.
    return [type(each).__name__ for each in listing] != ["ToolSearchToolset", "PreparedToolset"]


def _paths(
    toolset: AbstractToolset[Any], goal: AbstractToolset[Any]
) -> Iterator[list[AbstractToolset[Any]]]:
    if toolset is goal:
        yield []
    elif isinstance(toolset, WrapperToolset):
        yield from ([toolset, *path] for path in _paths(toolset.wrapped, goal))
    elif isinstance(toolset, CombinedToolset):
        for each in toolset.toolsets:
            yield from _paths(each, goal)
