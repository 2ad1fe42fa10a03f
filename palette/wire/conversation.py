"""One conversation: an opening that never changes, and the running of calls."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from palette.manager import TOOL_SEARCH, Palette, SearchResult
from palette.runtime import Agent, Tool, ToolResult, ToolSchema
from palette.wire import dispatch
from palette.wire.bridge import Bridge
from palette.wire.names import TOOL_CALL, wire_name
from palette.wire.schemas import PROVIDERS, Provider


class Call(NamedTuple):
    id: str
    name: str
    arguments: Any


class Outcome(NamedTuple):
    result: ToolResult
    found: Sequence[Tool] = ()
    """What a search lets the agent call."""


class Opening(NamedTuple):
    instructions: str
    listed: dict[str, ToolSchema]


class Conversation(ABC):
    """One agent's list and calls. A subclass says what the list holds."""

    _providers: ClassVar[Sequence[Provider]] = PROVIDERS

    def __init__(self, palette: Palette, agent: Agent | str) -> None:
        self._bridge = Bridge(palette, agent, self._providers)

    @property
    def instructions(self) -> str:
        """For the system prompt: the catalog, and the SDK in Code Mode. It never changes."""
        return self._opening.instructions

    @abstractmethod
    def _first_list(self, requested: list[Tool]) -> dict[str, ToolSchema]: ...

    def _listed(self) -> dict[str, ToolSchema]:
        return self._opening.listed

    def _carries(self, tool: Tool) -> bool:
        """Whether the list holds the tool as it is now."""
        now = self._bridge.declare([tool])
        listed = self._listed().get(wire_name(tool.name))
        return listed is not None and [dict(listed)] == [dict(schema) for schema in now.values()]

    def _unlisted(self, found: Sequence[Tool]) -> Sequence[Tool]:
        """Those of a search's tools that the model must reach through `tool_call`."""
        return [tool for tool in found if not self._carries(tool)]

    @cached_property
    def _opening(self) -> Opening:
        bridge = self._bridge
        with bridge.runtime.batch():
            guide, requested = bridge.runtime.instructions(bridge.agent), bridge.requested()
            listed = self._first_list(requested)
        if left_out := [name for name in bridge.declare(requested) if name not in listed]:
            guide += (
                f"\nYour list is full, and leaves out {len(left_out)} loaded tools, such as "
                f"{', '.join(left_out[:10])}. Search for them too."
            )
        # The tags let a resumed conversation find our part of the system prompt again.
        return Opening(guide and f"<tool_guide>\n{guide}\n</tool_guide>", listed)

    async def _run_all(self, calls: Sequence[Call]) -> list[Outcome]:
        """Searches go first, so that a turn may call what it finds. The rest run side by side."""
        self._listed()  # the opening is fixed before anything is unlocked
        searches = {
            at: await self._run(call) for at, call in enumerate(calls) if call.name == TOOL_SEARCH
        }
        others = [call for at, call in enumerate(calls) if at not in searches]
        outcomes = iter(await asyncio.gather(*map(self._run, others)))
        return [searches.get(at) or next(outcomes) for at in range(len(calls))]

    async def _run(self, call: Call) -> Outcome:
        bridge = self._bridge
        try:
            name, arguments = dispatch.unwrap(call.name, call.arguments)
        except ValueError as error:
            return Outcome(ToolResult.error("invalid_arguments", str(error)))
        before = set(bridge.palette.unlocked(bridge.agent))
        result = await bridge.run(name, arguments)
        if name == TOOL_SEARCH and not result.is_error:
            return self._searched(SearchResult.model_validate(result.value))
        tool = bridge.runtime.get(bridge.real_name(name), bridge.agent)
        if tool and result.error_code == "invalid_arguments":
            unseen = call.name == TOOL_CALL or not self._carries(tool)
            if unseen and TOOL_CALL in self._listed():
                return Outcome(dispatch.with_schema(result, tool))
        new = [each for each in bridge.palette.unlocked(bridge.agent) if each not in before]
        if new and self._is_exempt(name):  # a program searched; this is the only record of it
            text = f"{result.text}\n{dispatch.loaded_line(new)}"
            return Outcome(ToolResult(text=text, error_code=result.error_code))
        return Outcome(result)

    def _searched(self, found: SearchResult) -> Outcome:
        bridge = self._bridge
        tools = dispatch.found_tools(bridge.palette, bridge.agent, found)
        usable = bridge.declare(tools)
        broken = {tool.name for tool in tools if wire_name(tool.name) not in usable}
        tools = [tool for tool in tools if tool.name not in broken]
        unlisted = self._unlisted(tools)
        direct = usable.keys() - {wire_name(tool.name) for tool in unlisted}
        text = dispatch.search_text(bridge.respell(found, direct), unlisted)
        if broken:
            text += f"\nBut these have faulty schemas and do not work: {', '.join(sorted(broken))}."
        return Outcome(ToolResult(text=text), tools)

    def _is_exempt(self, name: str) -> bool:
        tool = self._bridge.runtime.get(name)
        return name == TOOL_SEARCH or bool(tool and tool.exempt)
