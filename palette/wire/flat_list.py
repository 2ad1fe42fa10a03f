"""A plain list of tools, for a model that cannot be sent deferred ones."""

from collections.abc import Iterable, Sequence

from palette.manager import TOOL_SEARCH
from palette.runtime import Tool, ToolSchema
from palette.wire.conversation import Conversation
from palette.wire.dispatch import tool_call_schema
from palette.wire.names import TOOL_CALL, wire_name

MAX_TOOLS = 128


class FlatList(Conversation):
    """It grows at its end, or is fixed. Tools beyond it are reached through `tool_call`."""

    _fixed = False
    _order: list[str] | None = None

    def _first_list(self, requested: list[Tool]) -> dict[str, ToolSchema]:
        return self._arrange(requested, after=())

    def _listed(self) -> dict[str, ToolSchema]:
        first = super()._listed()
        if self._fixed:
            return first
        listed = self._arrange(self._bridge.requested(), after=self._order or first)
        self._order = [*listed]
        return listed

    def _carries(self, tool: Tool) -> bool:
        if self._fixed:
            return super()._carries(tool)
        return wire_name(tool.name) in (self._order or ())

    def _unlisted(self, found: Sequence[Tool]) -> Sequence[Tool]:
        self._listed()  # it grows
        return super()._unlisted(found)

    def _arrange(self, requested: list[Tool], after: Iterable[str]) -> dict[str, ToolSchema]:
        """What was listed keeps its place. The last place is saved for `tool_call`."""
        schemas = self._bridge.declare(requested)
        kept = [name for name in after if name in schemas]
        order = [*dict.fromkeys([*kept, *schemas])]
        full = len(order) >= MAX_TOOLS
        if full:
            exempt = {wire_name(tool.name) for tool in requested if tool.exempt}
            others = [name for name in order if name not in exempt]
            dropped = set(others[MAX_TOOLS - 1 - len(exempt) :])
            order = [name for name in order if name not in dropped]
        listed = {name: schemas[name] for name in order}
        if full or (self._fixed and TOOL_SEARCH in listed):
            listed[TOOL_CALL] = tool_call_schema()
        return listed
