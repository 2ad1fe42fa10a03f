"""A set of tools that is replaced as a whole, such as a file's or a server's."""

from collections.abc import Iterable
from typing import Self

from palette.runtime.agents import Agent
from palette.runtime.core import ToolRuntime
from palette.runtime.handle import Handle
from palette.runtime.tool import Tool


class ToolSource:
    """Keeps the runtime's registrations in sync with a changing list of tools."""

    def __init__(self, runtime: ToolRuntime, scope: Agent | None = None) -> None:
        self._runtime = runtime
        self._scope = scope
        self._registered: dict[str, tuple[Tool, Handle]] = {}

    @property
    def tools(self) -> dict[str, Tool]:
        return {name: tool for name, (tool, _) in self._registered.items()}

    def is_taken(self, name: str) -> bool:
        """Return whether a tool from outside this source has this name in the same scope."""
        if name in self._registered:
            return False
        scopes = [s for s in self._runtime.resolver(self._scope).scopes if s.owner is self._scope]
        return any(name in scope.tools for scope in scopes)

    def update(self, tools: Iterable[Tool]) -> None:
        """Replace this source's tools in one batch. If a name clashes, raise and change nothing."""
        wanted: dict[str, Tool] = {}
        for tool in tools:
            if wanted.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"Two tools are named {tool.name!r}. Rename one.")
        with self._runtime.batch():
            for name in wanted:
                if self.is_taken(name):
                    raise ValueError(f"A tool named {name!r} is already registered. Rename one.")
            for name, (tool, handle) in list(self._registered.items()):
                if wanted.get(name) != tool:
                    handle.dispose()
                    del self._registered[name]
            self.add(tool for name, tool in wanted.items() if name not in self._registered)

    def add(self, tools: Iterable[Tool]) -> None:
        """Register more tools, whose names must be free."""
        with self._runtime.batch():
            for tool in tools:
                self._registered[tool.name] = tool, self._runtime.register(tool, scope=self._scope)

    def dispose(self) -> None:
        self.update([])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.dispose()
