"""Translates between one agent's tools and their provider-safe names and schemas."""

import logging
from collections.abc import Iterable
from typing import Any

from palette.manager import TOOL_SEARCH, Palette, selected
from palette.runtime import Agent, Tool, ToolSchema
from palette.session.names import encoded, is_encoded, wire_name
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
        self.search_name = palette.config.search_name
        """It does not follow a reload, because the conversation's list may be fixed."""
        self.introduced_by: dict[str, str] = {}
        """For each group with instructions, the tool whose definition carries them."""
        self._real_names: dict[str, str] = {self.search_name: TOOL_SEARCH}
        self._set_aside: set[str] = set()

    def wire_name(self, name: str) -> str:
        """Return the name under which this conversation's model sees a tool."""
        if name == TOOL_SEARCH:
            return self.search_name
        return encoded(name) if name == self.search_name else wire_name(name)

    def introduction(self, tool: Tool) -> str:
        """Return its group's instructions if this is the first tool of the group, or else ""."""
        if not (tool.group and tool.group_instructions):
            return ""
        first = self.introduced_by.get(tool.group)
        if first is None or self._palette.runtime.get(first, self._agent) is None:
            first = self.introduced_by[tool.group] = tool.name
        return f"The server {tool.group} says:\n{tool.group_instructions}" * (first == tool.name)

    def requested(self) -> list[Tool]:
        return self._palette.runtime.requested(self._agent)

    def tools_sent_as(self, names: list[str]) -> dict[str, Tool]:
        """Return the agent's tools, hidden or not, that have these provider-safe names."""
        tools = {self.wire_name(tool.name): tool for tool in self.requested()}
        if others := [name for name in names if name not in tools]:
            with self._palette.runtime.batch():
                for name, real in zip(others, self.real_names(others), strict=True):
                    if tool := self._hidden_tool(real):
                        tools[name] = tool
        return {name: tools[name] for name in names if name in tools}

    def declare(self, tools: Iterable[Tool]) -> Listed:
        """Return provider-safe definitions. A tool that cannot be adapted is logged and omitted."""
        schemas = {}
        for tool in tools:
            adapted = adapt(tool, self._providers)
            name, schema = self.wire_name(tool.name), adapted.schema
            if name != tool.name:
                self._real_names[name] = tool.name
            if adapted.usable:
                if (introduction := self.introduction(tool)) or name != schema.name:
                    text = "\n\n".join(filter(None, [schema.description, introduction]))
                    schema = schema.model_copy(update={"name": name, "description": text})
                schemas[name] = schema
            elif tool.name not in self._set_aside:
                self._set_aside.add(tool.name)
                logger.warning("Tool %r is set aside: %s", tool.name, adapted.problems[-1].reason)
        return schemas

    def real_names(self, names: list[Any]) -> list[str]:
        """Decode names to registered names. A non-string is kept, for validation to reject."""
        known = self._real_names
        # The visible tools come first, as there may be thousands of hidden ones.
        for tools_of in (self._palette.runtime.tools, self._hidden):
            if any(is_encoded(name) for name in map(str, names) if name not in known):
                for tool in tools_of(self._agent):
                    if (sent := self.wire_name(tool.name)) != tool.name:
                        known[sent] = tool.name
        return [known.get(str(name), name) for name in names]

    def decode(self, name: str, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Return a call's registered name and real argument keys. Unencoded ones are kept."""
        [name] = (
            [TOOL_SEARCH] if name == self._palette.config.search_name else self.real_names([name])
        )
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

    def _hidden(self, agent: Agent) -> list[Tool]:
        return self._palette.hidden(agent) if self._palette.loaded and agent.alive else []

    def _hidden_tool(self, name: str) -> Tool | None:
        palette, agent = self._palette, self._agent
        if palette.loaded and agent.alive and palette.explain(agent, name).status == "hidden":
            return palette.runtime.resolver(agent).nearest(name)[0]
        return None
