"""Finds the tool that a call names, or words the refusal."""

from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from palette.runtime.names import similar_names
from palette.runtime.resolve import Resolver
from palette.runtime.restrictions import Access
from palette.runtime.result import ToolResult
from palette.runtime.tool import MAX_NAME_CHARS, Tool

if TYPE_CHECKING:
    from palette.runtime.agents import Agent
    from palette.runtime.core import ToolRuntime

_MAX_SUGGESTIONS = 3


class Lookup:
    """Looks names up for one caller. No refusal names a tool that the caller may not have.

    Attributes:
        agent: The calling agent, or None for the host. An unknown caller is a disposed agent.
    """

    def __init__(
        self, runtime: "ToolRuntime", caller: "Agent | str | None", in_program: bool
    ) -> None:
        self._runtime, self._in_program = runtime, in_program
        self.agent = None if caller is None else runtime.agents._find_or_disposed(caller)

    def find(self, name: str) -> Tool | ToolResult:
        """Return the tool, or the refusal. What a restriction or filter raises is passed on."""
        if not isinstance(name, str):
            return _unknown(repr(name))
        with self._runtime.batch():
            if self._is_gone():
                text = f"{self.agent!r} is not a living agent, so it has no tools."
                return ToolResult.error("unknown_tool", text)
            resolver = self._runtime.resolver(self.agent)
            found = resolver.resolve(name)
            if found and found.access >= Access.CALLABLE:
                if self._in_program and not found.for_programs:
                    text = f"A program cannot call {name!r}. Call the tool directly."
                    return ToolResult.error("denied", text)
                return found.tool
            # A hint must not give away a tool that a filter or another restriction hides.
            if found and (self._in_program or not found.filtered):
                hints = [each.restriction.refusal(name) for each in resolver.withholding(name)]
                if hints and all(hints):
                    return ToolResult.error("not_unlocked", str(hints[0]))
            return _unknown(name)

    def resolver(self) -> Resolver:
        """Return the caller's resolver. A disposed caller has no tools."""
        with self._runtime.batch():
            if self._is_gone():
                return Resolver(self.agent, {}, [], [], [])
            return self._runtime.resolver(self.agent)

    def with_suggestions(self, name: str, refusal: ToolResult) -> ToolResult:
        """Add the names that the model may have meant to the refusal of an unknown one."""
        if refusal.error_code != "unknown_tool" or not isinstance(name, str):
            return refusal
        with self._runtime.batch():
            resolver = self.resolver()
            tables = [resolver.local, *(scope.tools for scope in resolver.scopes)]
            tools = [tool for table in tables for tool in table.values()]
        meant = [*islice(filter(self._may_learn_of, similar_names(name, tools)), _MAX_SUGGESTIONS)]
        if not meant:
            return refusal
        # If a suggested tool is hidden, say at once how to load it. That saves a failed call.
        advice = [each.text for each in map(self.find, meant) if isinstance(each, ToolResult)]
        question = f"Did you mean {' or '.join(map(repr, meant))}?"
        return ToolResult.error("unknown_tool", " ".join([refusal.text, question, *advice]))

    def _is_gone(self) -> bool:
        return self.agent is not None and not self.agent.alive

    def _may_learn_of(self, name: str) -> bool:
        with suppress(Exception), self._runtime.batch():  # a rule that fails reveals nothing
            found = self.find(name)
            is_permitted = isinstance(found, Tool) or found.error_code == "not_unlocked"
            resolved = self._runtime.resolver(self.agent).resolve(name)
            return is_permitted and resolved is not None and not resolved.filtered
        return False


def _unknown(name: str) -> ToolResult:
    text = f"Unknown tool {name[:MAX_NAME_CHARS]!r}: no tool of that name is available."
    return ToolResult.error("unknown_tool", text)
