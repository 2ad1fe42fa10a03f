"""What the wire formats share: an opening that never changes, and the running of calls."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from pydantic_core import to_jsonable_python

from palette.manager import TOOL_SEARCH, Palette, SearchResult
from palette.providers import dispatch
from palette.providers.bridge import Bridge
from palette.providers.names import TOOL_CALL, wire_name
from palette.providers.replies import Json
from palette.providers.schemas import Provider
from palette.runtime import Agent, Tool, ToolResult, ToolSchema

# The tags let a resumed conversation find our part of the system prompt again.
_GUIDE = re.compile(r"<tool_guide>\n.*\n</tool_guide>", re.DOTALL)


class Call(NamedTuple):
    id: str
    name: str
    arguments: Any


class Outcome(NamedTuple):
    result: ToolResult
    found: Sequence[Tool] = ()
    """What a search lets the agent call."""


class Past(NamedTuple):
    """What a request tells of its conversation."""

    system: str
    listed: list[ToolSchema]
    """The tools that it declared, deferred or not."""
    loaded: list[str]
    calls: list[Call]
    results: Mapping[str, str]
    """Their text, by the call's id."""


class Conversation(ABC):
    """One for each conversation. `resume` takes the last request of one that began elsewhere."""

    _providers: ClassVar[Sequence[Provider]]

    def __init__(
        self, palette: Palette, agent: Agent | str, *, resume: Mapping[str, Any] | None = None
    ) -> None:
        self._bridge = Bridge(palette, agent, self._providers)
        if resume is not None:
            self._resume(resume)

    @property
    def instructions(self) -> str:
        """For the system prompt: the catalog, and the SDK in Code Mode. It never changes."""
        return self._opening[0]

    def declare(self) -> list[Json]:
        """The `tools` of the next request."""
        return [to_jsonable_python(self._render(schema)) for schema in self._listed().values()]

    @abstractmethod
    async def answer(self, reply: Any) -> list[Json]:
        """Run the reply's calls. Returns the assistant's turn, untouched, and then the results."""

    @abstractmethod
    def _first_list(self, requested: list[Tool]) -> dict[str, ToolSchema]: ...

    @abstractmethod
    def _render(self, schema: ToolSchema) -> Json: ...

    @abstractmethod
    def _read(self, request: Mapping[str, Any]) -> Past: ...

    def _listed(self) -> dict[str, ToolSchema]:
        return self._opening[1]

    def _carries(self, tool: Tool) -> bool:
        """Whether the list holds the tool as it is now."""
        now = self._bridge.declare([tool])
        listed = self._listed().get(wire_name(tool.name))
        return listed is not None and [dict(listed)] == [dict(schema) for schema in now.values()]

    def _unlisted(self, found: Sequence[Tool]) -> Sequence[Tool]:
        """Those of a search's tools that the model must reach through `tool_call`."""
        return [tool for tool in found if not self._carries(tool)]

    @cached_property
    def _opening(self) -> tuple[str, dict[str, ToolSchema]]:
        bridge = self._bridge
        with bridge.runtime.batch():
            guide, requested = bridge.runtime.instructions(bridge.agent), bridge.requested()
            listed = self._first_list(requested)
        if left_out := [name for name in bridge.declare(requested) if name not in listed]:
            guide += (
                f"\nYour list is full, and leaves out {len(left_out)} loaded tools, such as "
                f"{', '.join(left_out[:10])}. Search for them too."
            )
        return guide and f"<tool_guide>\n{guide}\n</tool_guide>", listed

    def _resume(self, request: Mapping[str, Any]) -> None:
        try:
            past = self._read(request)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise ValueError(
                f"Cannot resume from this ({error!r}). Pass the arguments of the conversation's "
                f"last request, as {type(self).__name__} made them."
            ) from error
        listed = {schema.name: schema for schema in past.listed}
        guide = _GUIDE.search(past.system)
        if TOOL_SEARCH in listed or guide:  # or else it began without a palette
            told = [
                name
                for call in past.calls
                if self._is_exempt(call.name)
                for name in dispatch.names_in(past.results.get(call.id, ""))
            ]
            self._bridge.resume(name for name in (*past.loaded, *told) if name != TOOL_CALL)
            self._opening = guide[0] if guide else self._opening[0], listed

    async def _run_all(self, calls: Sequence[Call]) -> list[Outcome]:
        """Searches go first, so that a turn may call what it finds. The rest run side by side."""
        self._listed()
        searches = {
            at: await self._run(call) for at, call in enumerate(calls) if call.name == TOOL_SEARCH
        }
        others = [call for at, call in enumerate(calls) if at not in searches]
        outcomes = iter(await asyncio.gather(*map(self._run, others)))
        return [searches.get(at) or next(outcomes) for at in range(len(calls))]

    async def _run(self, call: Call) -> Outcome:
        bridge = self._bridge
        try:
            name, arguments = call.name, dispatch.parse_arguments(call.arguments)
            if name == TOOL_CALL:
                name, arguments = dispatch.unwrap(arguments)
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
