"""One agent's tools under their wire names, and the way back from a model's call."""

import logging
from collections.abc import Collection, Iterable
from typing import Any

from palette.manager import TOOL_SEARCH, Palette, SearchResult
from palette.providers.names import is_respelt, wire_name
from palette.providers.schemas import PROVIDERS, Adaptation, Provider
from palette.runtime import Agent, Tool, ToolResult, ToolSchema

logger = logging.getLogger("palette")


class Bridge:
    def __init__(
        self, palette: Palette, agent: Agent | str, providers: Collection[Provider] = PROVIDERS
    ) -> None:
        self.palette = palette
        self.runtime = palette.runtime
        self.agent = palette.runtime.agents.require(agent)
        self._providers = providers
        self._real_names: dict[str, str] = {}
        self._awaited: list[str] = []
        self._set_aside: set[str] = set()

    def requested(self) -> list[Tool]:
        """The tools that the runtime would have the next request declare."""
        self._catch_up()
        with self.runtime.batch():
            names = [schema.name for schema in self.runtime.schemas(self.agent)]
            return [tool for name in names if (tool := self.runtime.get(name, self.agent))]

    def declare(self, tools: Iterable[Tool]) -> dict[str, ToolSchema]:
        """By wire name. A tool that cannot be adapted is left out, and logged."""
        schemas = {}
        for tool in tools:
            adapted = Adaptation(tool, self._providers)
            if adapted.name != tool.name:
                self._real_names[adapted.name] = tool.name
            if adapted.usable:
                schemas[adapted.name] = ToolSchema(
                    name=adapted.name, description=tool.description, parameters=adapted.parameters
                )
            elif tool.name not in self._set_aside:
                self._set_aside.add(tool.name)
                logger.warning("Tool %r is set aside: %s", tool.name, adapted.problems[-1].reason)
        return schemas

    def real_name(self, name: str) -> str:
        if name not in self._real_names and is_respelt(name):
            for real in (*self.agent.local_tools, *(tool.name for tool in self.runtime.tools())):
                if wire_name(real) == name:
                    self._real_names[name] = real
        return self._real_names.get(name, name)

    async def run(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Takes wire names and keys, or real ones."""
        self._catch_up()
        name = self.real_name(name)
        if name == TOOL_SEARCH and isinstance(names := arguments.get("names"), list):
            known = self._real_names
            arguments = arguments | {"names": [known.get(str(each), each) for each in names]}
        elif tool := self.runtime.get(name, self.agent):
            arguments = Adaptation(tool, self._providers).restore(arguments)
        return await self.runtime.execute(name, arguments, self.agent)

    def respell(self, found: SearchResult, listed: Collection[str]) -> SearchResult:
        """`found`, with the tools whose wire names are `listed` under those names."""

        def spell(name: str) -> str:
            return wire_name(name) if wire_name(name) in listed else name

        matches = [match.model_copy(update={"name": spell(match.name)}) for match in found.matches]
        loaded = [*map(spell, found.already_loaded)]
        return found.model_copy(update={"matches": matches, "already_loaded": loaded})

    def resume(self, names: Iterable[str]) -> None:
        """Unlock again. A respelt name waits until its tool is registered."""
        real = [self.real_name(name) for name in dict.fromkeys(names)]
        self._awaited = [name for name in real if is_respelt(name) and not self.runtime.get(name)]
        if self.palette.loaded and self.agent.alive:
            known = [name for name in real if name not in self._awaited]
            self.palette.resume(self.agent, [TOOL_SEARCH, *known])

    def _catch_up(self) -> None:
        if self._awaited:
            self.resume(self._awaited)
