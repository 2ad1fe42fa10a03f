"""Finds the tool that a call names, or builds the refusal that the model reads.

A refusal must not reveal a forbidden tool, so a call of one gets the same `unknown_tool` error as a
name that does not exist. A hidden tool gets `not_unlocked`, with advice on how to unlock it.
"""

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
        """Return the tool, or the refusal. Exceptions from restrictions and filters propagate."""
        if not isinstance(name, str):
            return _unknown(repr(name))
        with self._runtime.batch():
            if self._is_disposed():
                text = f"{self.agent!r} is not a living agent, so it has no tools."
                return ToolResult.error("unknown_tool", text)
            resolver = self._runtime.resolver(self.agent)
            found = resolver.resolve(name)
            if found and found.access >= Access.CALLABLE:
                if self._in_program and not found.for_programs:
                    text = f"A program cannot call {name!r}. Call the tool directly."
                    return ToolResult.error("denied", text)
                return found.tool
            # Give a hint only if no request filter removes the tool, and every restriction that
            # blocks it offers a hint. Otherwise the hint would reveal a forbidden tool.
            if found and (self._in_program or not found.filtered):
                hints = [each.restriction.refusal(name) for each in resolver.withholding(name)]
                if hints and all(hints):
                    return ToolResult.error("not_unlocked", str(hints[0]))
            return _unknown(name)

    def resolver(self) -> Resolver:
        """Return the caller's resolver. A disposed caller has no tools."""
        with self._runtime.batch():
            return self._runtime._resolver_or_empty(self.agent)

    def with_suggestions(self, name: str, refusal: ToolResult) -> ToolResult:
        """Add "Did you mean ...?" to an `unknown_tool` refusal, if similar names exist."""
        if refusal.error_code != "unknown_tool" or not isinstance(name, str):
            return refusal
        with self._runtime.batch():
            resolver = self.resolver()
            tables = [resolver.local, *(scope.tools for scope in resolver.scopes)]
            tools = [tool for table in tables for tool in table.values()]
        candidates = filter(self._may_suggest, similar_names(name, tools))
        suggestions = [*islice(candidates, _MAX_SUGGESTIONS)]
        if not suggestions:
            return refusal
        # If a suggested tool is hidden, say at once how to load it. That saves a failed call.
        advice = [each.text for each in map(self.find, suggestions) if isinstance(each, ToolResult)]
        question = f"Did you mean {' or '.join(map(repr, suggestions))}?"
        return ToolResult.error("unknown_tool", " ".join([refusal.text, question, *advice]))

    def _is_disposed(self) -> bool:
        return self.agent is not None and not self.agent.alive

    def _may_suggest(self, name: str) -> bool:
        with suppress(Exception), self._runtime.batch():  # if a rule raises, suggest nothing
            found = self.find(name)
            is_permitted = isinstance(found, Tool) or found.error_code == "not_unlocked"
            resolved = self._runtime.resolver(self.agent).resolve(name)
            return is_permitted and resolved is not None and not resolved.filtered
        return False


def _unknown(name: str) -> ToolResult:
    text = f"Unknown tool {name[:MAX_NAME_CHARS]!r}: no tool of that name is available."
    return ToolResult.error("unknown_tool", text)
