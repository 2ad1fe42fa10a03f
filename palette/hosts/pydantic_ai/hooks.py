"""Tells whether Pydantic AI must hold every hidden tool in each step, which takes time."""

from functools import cache
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, Hooks, ToolSearch
from pydantic_ai.capabilities._pending_messages import PendingMessageDrainCapability

_IN_EVERY_AGENT = (ToolSearch, PendingMessageDrainCapability)
"""These neither filter tools nor add calls."""
_STAGES = ("run", "tool_validate", "tool_execute", "output_validate", "output_process")
_BLIND_METHODS = {
    *(f"{when}_{stage}" for when in ("before", "after", "wrap") for stage in _STAGES),
    *(f"on_{stage}_error" for stage in _STAGES),
    *("get_instructions", "get_description", "get_ordering", "get_serialization_name"),
    *("for_run", "from_spec", "get_toolset", "get_native_tools", "on_event"),
}
"""The methods of a capability that get no list of tools, and cannot add a call to a reply."""


def may_see_tools(ctx: RunContext[Any]) -> bool:
    """Tell whether a capability other than ours may look at the agent's tools, or add a call."""
    found: list[AbstractCapability[Any]] = []
    if ctx.root_capability:
        ctx.root_capability.apply(found.append)
    others = [each for each in found if type(each) not in _IN_EVERY_AGENT]
    return sum(not _methods(each) <= _BLIND_METHODS for each in others) != 1


def _methods(capability: AbstractCapability[Any]) -> set[str]:
    if type(capability) is Hooks:
        return {name for name, hooks in capability._registry.items() if hooks}  # noqa: SLF001
    kind: type = type(capability)
    return _overridden(kind) | (vars(capability).keys() & _PUBLIC_METHODS)


_PUBLIC_METHODS = {
    name
    for name, member in vars(AbstractCapability).items()
    if callable(member) and not name.startswith("_")
}


@cache
def _overridden(kind: type) -> set[str]:
    return {n for n in _PUBLIC_METHODS if getattr(kind, n) != getattr(AbstractCapability, n)}
