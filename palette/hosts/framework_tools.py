"""Registers framework tools in the runtime, so that searches find them and guards check them.

Only their definitions are registered, for one run. The framework keeps the tools, and runs them.
"""

from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from palette import Agent, Handle, Tool, ToolCall, ToolError, ToolSchema
from palette.hosts.adapter import Adapter


class _Converted(NamedTuple):
    schema: ToolSchema
    tool: Tool


_last_converted = WeakKeyDictionary[Adapter, dict[str, _Converted]]()
"""The tools of each adapter's latest step. Converting hundreds anew would slow every step."""


class FrameworkTools:
    """The framework tools that are registered for one run. Supports `name in tools`."""

    def __init__(self, adapter: Adapter, agent: Agent) -> None:
        self._adapter, self._runtime, self._agent = adapter, adapter.palette.runtime, agent
        self._registered: dict[str, tuple[Tool, Handle]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._registered

    def replace(self, schemas: Iterable[ToolSchema]) -> None:
        """Make `schemas` the registered tools. Unchanged tools keep their registrations."""
        known = _last_converted.get(self._adapter, {})
        wanted = {each.name: _convert(each, known.get(each.name)) for each in schemas}
        _last_converted[self._adapter] = wanted
        with self._runtime.batch():
            for name, (tool, handle) in [*self._registered.items()]:
                if name not in wanted or wanted[name].tool is not tool:
                    handle.dispose()
                    del self._registered[name]
            for name, (_, tool) in wanted.items():
                if name not in self._registered and self._agent.alive:
                    handle = self._runtime.register(tool, scope=self._agent, inherited=False)
                    self._registered[name] = tool, handle


def is_same_definition(one: ToolSchema, other: ToolSchema) -> bool:
    return one is other or (one.description, one.parameters) == (
        other.description,
        other.parameters,
    )


def _convert(schema: ToolSchema, known: _Converted | None) -> _Converted:
    if known and is_same_definition(known.schema, schema):
        return known
    return _Converted(schema, Tool(**vars(schema), handler=_refuse, external=True))


def _refuse(call: ToolCall) -> None:
    """Reject a call that bypassed `Run.call`, which is what supplies the real handler."""
    raise ToolError("it belongs to an agent framework, so only that can call it.")
