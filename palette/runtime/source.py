"""A set of global tools that is replaced as a whole, such as a file's or a server's."""

from collections.abc import Iterable
from typing import Self

from palette.runtime.core import ToolRuntime
from palette.runtime.handle import Handle
from palette.runtime.tool import Tool


class ToolSource:
    """Keeps the runtime in step with a changing list of tools."""

    def __init__(self, runtime: ToolRuntime) -> None:
        self._runtime = runtime
        self._registered: dict[str, tuple[Tool, Handle]] = {}

    @property
    def tools(self) -> dict[str, Tool]:
        return {name: tool for name, (tool, _) in self._registered.items()}

    def update(self, tools: Iterable[Tool]) -> None:
        """Apply the differences as one batch. On a clash of names nothing changes."""
        wanted: dict[str, Tool] = {}
        for tool in tools:
            if wanted.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"Two tools are named {tool.name!r}. Rename one.")
        with self._runtime.batch():
            for name in wanted:
                if name not in self._registered and self._runtime.get(name):
                    raise ValueError(f"A tool named {name!r} is already registered. Rename one.")
            for name, (tool, handle) in list(self._registered.items()):
                if wanted.get(name) != tool:
                    handle.dispose()
                    del self._registered[name]
            for name, tool in wanted.items():
                if name not in self._registered:
                    self._registered[name] = (tool, self._runtime.register(tool))

    def dispose(self) -> None:
        self.update([])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.dispose()
