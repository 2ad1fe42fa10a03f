"""Tells the model, once, of the tools that arrive, go or change in mid-conversation.

The catalog and a fixed list must not change, or the prompt cache is lost. So the news goes into the
next tool result that can hold text.
"""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from palette.manager import Briefing, Contents, Palette, declared_size
from palette.runtime import Agent, Tool, cached_per_tool

_MAX_NAMES = 12
_NAME_ONLY = ""
"""In place of a digest: the model has heard that a definition is new, but has not read it."""


class News(NamedTuple):
    lines: list[str]
    changed: list[Tool]
    """The tools whose new definitions are to be delivered."""


class Changes:
    """What the model knows of its tools.

    Attributes:
        catalog: The catalog, as amended by the announcements so far.
        read: A digest of each definition that the model has, by the tool's name.
        postponed: Lines that an earlier result had no room for.
    """

    def __init__(self, palette: Palette, agent: Agent) -> None:
        self._palette, self._runtime, self._agent = palette, palette.runtime, agent
        self._briefing = Briefing(palette, agent)
        self.catalog: Contents | None = None
        self.read: dict[str, str] = {}
        self.postponed: list[str] = []
        self._checked: list[object] | None = None

    def announced(self, shown: Contents | None) -> str:
        """Return a digest of what the announcements have made of the catalog `shown`, or ""."""
        return "" if self.catalog in (None, shown) else _catalog_digest(self.catalog)

    def resume(self, shown: Contents, announced: str) -> None:
        """Go on from a stored catalog, and from what `announced` returned for it."""
        today = self._briefing.contents()
        self.catalog = today if announced and announced == _catalog_digest(today) else shown
        self._checked = None

    def mark_read(self, tools: Iterable[Tool]) -> None:
        self.read.update({tool.name: _digest(tool) for tool in tools if not tool.exempt})

    def is_unread(self, tool: Tool) -> bool:
        """Tell whether the model knows only an earlier definition of the tool."""
        return tool.name in self.read and self.read[tool.name] != _digest(tool)

    def take_news(self, is_list_current: bool) -> News:
        """Return what has changed since the last call, and count it as told."""
        with self._runtime.batch():
            lines, self.postponed = self.postponed, []
            if not (self._agent.alive and self._palette.loaded):
                return News(lines, [])
            versions = [(each, each.version) for each in self._runtime.resolver(self._agent).scopes]
            checked = [self._palette.config, *versions, *rules_of(self._palette, self._agent)]
            if checked == self._checked:
                return News(lines, [])
            self._checked = checked
            new, removed = self._catalog_news()
            tools = [tool for tool in self._runtime.requested(self._agent) if not tool.exempt]
            if not is_list_current:
                new += self._new_in_baseline(tools)
            removed += self._forget_removed()
            changed = [t for t in tools if self.is_unread(t) and self.read[t.name] != _NAME_ONLY]
        delivered = changed if is_list_current else self._while_they_fit(changed)
        self.read |= {tool.name: _NAME_ONLY for tool in changed}
        self.mark_read(delivered)
        for label, names in (
            ("New tools, which you can load", new),
            ("Tools that are gone", removed),
            ("Changed tools", [tool.name for tool in delivered]),
            ("Changed tools, to load again", [tool.name for tool in changed[len(delivered) :]]),
        ):
            if names:
                lines.append(f"{label}: {_listed([*dict.fromkeys(names)])}.")
        return News(lines, delivered)

    def _catalog_news(self) -> tuple[list[str], list[str]]:
        if self.catalog is None:
            return [], []
        new, removed, _ = self._briefing.difference(self.catalog)
        self.catalog = self._briefing.contents()
        return new, removed

    def _new_in_baseline(self, tools: list[Tool]) -> list[str]:
        unlocked = {*self._palette.unlocked(self._agent), *self._agent.local_tools}
        new = [tool for tool in tools if tool.name not in self.read and tool.name not in unlocked]
        self.mark_read(new)  # there is no earlier definition that the model could go by
        return [tool.name for tool in new]

    def _forget_removed(self) -> list[str]:
        removed = [*filter(self._briefing.is_removed, self.read)]
        self.read = {name: digest for name, digest in self.read.items() if name not in removed}
        return removed

    def _while_they_fit(self, tools: list[Tool]) -> list[Tool]:
        room = self._palette.config.max_load_bytes
        for count, tool in enumerate(tools):
            if room is not None and (room := room - declared_size(tool)) < 0 and count:
                return tools[:count]
        return tools


def rules_of(palette: Palette, agent: Agent) -> list[object]:
    """Return a value that changes when the agent gets or loses a restriction or a filter."""
    resolver = palette.runtime.resolver(agent)
    restrictions = [each.restriction for each in resolver.bindings]
    return [*resolver.filters, *restrictions, *(each.cache_key() for each in restrictions)]


@cached_per_tool
def _digest(tool: Tool) -> str:
    return hashlib.sha256(tool.declaration().model_dump_json().encode()).hexdigest()[:8]


def _catalog_digest(contents: Contents | None) -> str:
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:8]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    # A name is others' text, and must not start a line of its own.
    return ", ".join("_".join(name.splitlines()) for name in names[:_MAX_NAMES]) + more
