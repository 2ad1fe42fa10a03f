"""The tools that the gateway lists to its client."""

import logging

import mcp_types as types
from pydantic import ValidationError

from palette.files import problems
from palette.manager import TOOL_SEARCH
from palette.runtime import Agent, Tool
from palette.wire import TOOL_CALL, Adaptation, Bridge, tool_call_schema, wire_name

logger = logging.getLogger("palette")

# For `tool_call` and `run_code`, which can do whatever any tool can.
_MAY_DO_ANYTHING = types.ToolAnnotations(
    read_only_hint=False, destructive_hint=True, idempotent_hint=False, open_world_hint=True
)


class Menu:
    """Each tool stays as it was first listed, so that the client's prompt does too."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._listed: dict[str, types.Tool] = {}
        self._origins: dict[str, Tool] = {}

    @property
    def tools(self) -> list[types.Tool]:
        return [*self._listed.values()]

    def update(self) -> bool:
        """List what the agent sees, and tell whether that is a change."""
        fresh: dict[str, types.Tool] = {}
        for tool in self._bridge.requested():
            if self.carries(tool):
                fresh[wire_name(tool.name)] = self._listed[wire_name(tool.name)]
            elif (adaptation := Adaptation(tool)).usable:
                fresh[adaptation.name] = _entry(tool, adaptation, self._bridge.agent)
                self._origins[adaptation.name] = tool
        if TOOL_SEARCH in fresh:
            call = tool_call_schema()
            fresh[TOOL_CALL] = types.Tool(
                name=call.name,
                description=call.description,
                input_schema=call.parameters,
                annotations=_MAY_DO_ANYTHING,
            )
        before = self._listed
        self._listed = {name: fresh[name] for name in (*before, *fresh) if name in fresh}
        return self._listed != before

    def carries(self, tool: Tool) -> bool:
        """Whether the list holds the tool as it is now."""
        name = wire_name(tool.name)
        return name in self._listed and self._origins[name] == tool


def _entry(tool: Tool, adaptation: Adaptation, agent: Agent) -> types.Tool:
    # Every client shows the model a description, but not every one a server's instructions.
    guide = tool.instructions(agent) if tool.instructions else ""
    return types.Tool(
        name=adaptation.name,
        description="\n\n".join(filter(None, [tool.description, guide])),
        input_schema=adaptation.parameters,
        annotations=_annotations(tool),
    )


def _annotations(tool: Tool) -> types.ToolAnnotations | None:
    if not tool.annotations:
        return _MAY_DO_ANYTHING if tool.exempt else None
    try:
        return types.ToolAnnotations.model_validate(tool.annotations)
    except ValidationError as error:
        logger.warning("Tool %r is listed without annotations: %s.", tool.name, problems(error))
        return None
