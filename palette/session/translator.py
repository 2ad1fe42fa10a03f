"""Translates between one agent's tools and their provider-safe names and schemas."""

import logging
from collections.abc import Iterable
from typing import Any

from palette.manager import TOOL_SEARCH, Palette, selected
from palette.runtime import Agent, Tool, ToolSchema
from palette.session.names import is_encoded, wire_name
from palette.session.schemas import Provider, adapt

logger = logging.getLogger("palette")

Listed = dict[str, ToolSchema]
"""Definitions by their provider-safe names, in request order."""


class Translator:
    """Declares tools in provider-safe form, and decodes the model's calls into real calls."""

    def __init__(self, palette: Palette, agent: Agent, providers: tuple[Provider, ...]) -> None:
        self._palette = palette
        self._agent = agent
        self._providers = providers
        self._real_names: dict[str, str] = {}
        self._set_aside: set[str] = set()

    def requested(self) -> list[Tool]:
        return self._palette.runtime.requested(self._agent)

    def hidden(self) -> list[Tool]:
        usable = self._palette.loaded and self._agent.alive
        return self._palette.hidden(self._agent) if usable else []

    def declare(self, tools: Iterable[Tool]) -> Listed:
        """Return provider-safe definitions. A tool that cannot be adapted is logged and omitted."""
        schemas = {}
        for tool in tools:
            adapted = adapt(tool, self._providers)
            if adapted.name != tool.name:
                self._real_names[adapted.name] = tool.name
            if adapted.usable:
                schemas[adapted.name] = adapted.schema
            elif tool.name not in self._set_aside:
                self._set_aside.add(tool.name)
                logger.warning("Tool %r is set aside: %s", tool.name, adapted.problems[-1].reason)
        return schemas

    def real_names(self, names: list[Any]) -> list[str]:
        """Decode names to registered names. A non-string is kept, for validation to reject."""
        known = self._real_names
        if any(is_encoded(name) for name in map(str, names) if name not in known):
            tools = [*self._palette.runtime.tools(self._agent), *self.hidden()]
            for tool in tools:
                encoded = wire_name(tool.name)
                if encoded != tool.name:
                    known[encoded] = tool.name
        return [known.get(str(name), name) for name in names]

    def decode(self, name: str, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Return a call's registered name and real argument keys. Unencoded ones are kept."""
        [name] = self.real_names([name])
        if tool := self._palette.runtime.get(name, self._agent):
            arguments = adapt(tool, self._providers).restore(arguments)
            if name == TOOL_SEARCH:  # its `names` may have come as text
                arguments = tool.read(arguments)
        if name != TOOL_SEARCH:
            return name, arguments
        # A search can ask for tools by name, and the model may use their encoded names.
        names = arguments.get("names")
        if isinstance(names, list):
            return name, arguments | {"names": self.real_names(names)}
        if names := selected(str(arguments.get("query"))):
            return name, arguments | {"query": f"select:{','.join(self.real_names(names))}"}
        return name, arguments
