"""Scopes, which are tables of registered tools, and the change log of the global scope."""

from collections.abc import Callable
from types import MappingProxyType
from typing import TYPE_CHECKING

from palette.runtime.tool import Tool

if TYPE_CHECKING:
    from palette.runtime.agents import Agent


class Scope:
    """A table of tools that is available to all agents, or to one part of the agent tree.

    Attributes:
        owner: The agent that the scope belongs to, or None for the global scope.
        inherited: Whether the owner's descendants have its tools too.
        tools: The tools by name. This is a live, read-only view.
        exempt: The names of the exempt tools, to which restrictions do not apply.
        version: A number that grows with each change.
    """

    __slots__ = ("_tools", "exempt", "inherited", "owner", "tools", "version")

    def __init__(self, owner: "Agent | None", inherited: bool = True) -> None:
        self.owner, self.inherited = owner, inherited
        self._tools: dict[str, Tool] = {}
        self.tools = MappingProxyType(self._tools)
        self.exempt: set[str] = set()
        self.version = 0

    def _add(self, tool: Tool) -> None:
        self.version += 1
        self._tools[tool.name] = tool
        if tool.exempt:
            self.exempt.add(tool.name)

    def _remove(self, name: str) -> None:
        self.version += 1
        del self._tools[name]
        self.exempt.discard(name)


class ChangeLog:
    """Gathers the changes to the global scope, so that a batch is announced as one change."""

    def __init__(self, scope: Scope, send: Callable[..., None]) -> None:
        self.before: dict[str, Tool | None] = {}
        """For each name changed in this batch, the tool that it had before the batch, or None."""
        self._tools = scope.tools
        self._send = send

    def announce(self) -> None:
        """Send the batch's net change, if there is any, and clear the log."""
        changed = {n: old for n, old in self.before.items() if self._tools.get(n) is not old}
        self.before.clear()
        if names := sorted(changed):
            self._send(
                added=tuple(name for name in names if name in self._tools),
                removed=tuple(name for name in names if changed[name] is not None),
            )
