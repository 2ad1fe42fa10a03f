"""One agent's tools under their wire names, and the way back from a model's call."""

import logging
from collections.abc import Collection, Iterable
from typing import Any

from palette.manager import TOOL_SEARCH, Palette, SearchResult
from palette.runtime import Agent, OnProgress, Tool, ToolResult, ToolSchema
from palette.wire.names import is_respelt, wire_name
from palette.wire.schemas import PROVIDERS, Adaptation, Provider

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
        return self._real_names_of([name])[0]

    async def run(
        self, name: str, arguments: dict[str, Any], on_progress: OnProgress | None = None
    ) -> ToolResult:
        """Takes wire names and keys, or real ones."""
        self._catch_up()
        name, asked = self.real_name(name), arguments.get("names")
        if name == TOOL_SEARCH and isinstance(asked, list):
            arguments = arguments | {"names": self._real_names_of(asked)}
        elif tool := self.runtime.get(name, self.agent):
            arguments = Adaptation(tool, self._providers).restore(arguments)
        return await self.runtime.execute(name, arguments, self.agent, on_progress=on_progress)

    def respell(self, found: SearchResult, listed: Collection[str]) -> SearchResult:
        """`found`, with the tools whose wire names are `listed` under those names."""

        def spell(name: str) -> str:
            return wire_name(name) if wire_name(name) in listed else name

        matches = [match.model_copy(update={"name": spell(match.name)}) for match in found.matches]
        loaded = [*map(spell, found.already_loaded)]
        return found.model_copy(update={"matches": matches, "already_loaded": loaded})

    def resume(self, names: Iterable[str]) -> None:
        """Unlock again. A respelt name waits until its tool is registered."""
        real = self._real_names_of([*dict.fromkeys(names)])
        self._awaited = [name for name in real if is_respelt(name) and not self.runtime.get(name)]
        if self.palette.loaded and self.agent.alive:
            known = [name for name in real if name not in self._awaited]
            self.palette.resume(self.agent, [TOOL_SEARCH, *known])

    def _real_names_of(self, names: list[Any]) -> list[str]:
        """What is no string stays as it is, for validation to refuse."""
        known = self._real_names
        if any(is_respelt(name) for name in map(str, names) if name not in known):
            real = [*self.agent.local_tools, *(tool.name for tool in self.runtime.tools())]
            known |= {wire: name for name in real if (wire := wire_name(name)) != name}
        return [known.get(str(name), name) for name in names]

    def _catch_up(self) -> None:
        if self._awaited:
            self.resume(self._awaited)
