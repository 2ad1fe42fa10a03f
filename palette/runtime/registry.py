"""The global tools, and the changes to them that have yet to be announced."""

from collections.abc import Callable

from palette.runtime.tool import Tool


class Registry:
    def __init__(self, send: Callable[..., None]) -> None:
        self.tools: dict[str, Tool] = {}
        self.exempt: set[str] = set()
        self.before: dict[str, Tool | None] = {}
        """What each name that this batch touched held when the batch began."""
        self.announcing: list[str] = []
        self._send = send

    def add(self, tool: Tool) -> None:
        self.before.setdefault(tool.name, None)
        self.tools[tool.name] = tool
        if tool.exempt:
            self.exempt.add(tool.name)

    def remove(self, name: str) -> None:
        self.before.setdefault(name, self.tools.pop(name))
        self.exempt.discard(name)

    def announce(self) -> None:
        changed = {n: old for n, old in self.before.items() if self.tools.get(n) is not old}
        self.before.clear()
        self.announcing = sorted(changed)
        try:
            if changed:
                self._send(
                    added=tuple(name for name in self.announcing if name in self.tools),
                    removed=tuple(name for name in self.announcing if changed[name] is not None),
                )
        finally:
            self.announcing = []
