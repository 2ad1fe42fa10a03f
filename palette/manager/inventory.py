"""One scope's tools, sorted into the baseline and the groups that the catalog shows."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import count

import regex

from palette.runtime import UNGROUPED, Tool, split_name

_MAX_LABEL_CHARS = 64

# Tool and group names are untrusted. They must not start a line or close a tag in the prompt.
_UNSAFE = regex.compile(r"[\s\p{C}<>]+")

_versions = count()


@lru_cache(maxsize=4096)
def label_of(group: str | None) -> str:
    """Return a group's label: its name as the catalog shows it."""
    return _UNSAFE.sub(" ", (group or "")[:_MAX_LABEL_CHARS]).strip() or UNGROUPED


class Group:
    """The deferred tools that share a label."""

    def __init__(self, tools: Iterable[Tool] = ()) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self._names: str | None = None
        self._prefixes: set[str] = set()

    def add(self, tool: Tool) -> None:
        self.tools[tool.name], self._names = tool, None

    def remove(self, tool: Tool) -> None:
        del self.tools[tool.name]
        self._names = None

    def names(self) -> str:
        """Return the tools' names as the catalog shows them, with spaces between."""
        if self._names is None:
            self._names = " ".join(sorted(map(_shown_name, self.tools.values())))
            self._prefixes = {*map(_hidden_prefix, self.tools.values())}
        return self._names

    def prefixes(self) -> set[str]:
        """Return what `names` leaves out from the start of each name."""
        self.names()
        return self._prefixes


class Inventory:
    """Tools that the palette manages, grouped and counted so that lookups need no full scan.

    Attributes:
        baseline: The names of the tools that are not deferred.
        groups: The deferred tools, by label.
        deferred_count: How many tools the groups hold.
        version: A cache key. It is unique across inventories, and changes with every update.
    """

    def __init__(self, defers: Callable[[str], bool], tools: Iterable[Tool] = ()) -> None:
        self._defers = defers
        self.baseline: set[str] = set()
        self.groups: dict[str, Group] = {}
        self.deferred_count = 0
        self.version = next(_versions)
        for tool in tools:
            self.add(tool)

    def add(self, tool: Tool) -> None:
        self.version = next(_versions)
        if tool.always_visible or not self._defers(tool.name):
            self.baseline.add(tool.name)
            return
        label = label_of(tool.group)
        if label not in self.groups:
            self.groups[label] = Group()
        self.groups[label].add(tool)
        self.deferred_count += 1

    def remove(self, tool: Tool) -> None:
        """Remove a tool, if the inventory has it."""
        self.version = next(_versions)
        self.baseline.discard(tool.name)
        label = label_of(tool.group)
        if label in self.groups and tool.name in self.groups[label].tools:
            self.groups[label].remove(tool)
            self.deferred_count -= 1
            if not self.groups[label].tools:
                del self.groups[label]

    def without(self, tools: list[Tool]) -> "Inventory":
        """Return a copy that lacks `tools`. It shares the groups that do not change."""
        copy = Inventory(self._defers)
        copy.baseline, copy.groups = self.baseline.copy(), self.groups.copy()
        copy.deferred_count = self.deferred_count
        for label in {label_of(tool.group) for tool in tools} & self.groups.keys():
            copy.groups[label] = Group(self.groups[label].tools.values())
        for tool in tools:
            copy.remove(tool)
        return copy


def _shown_name(tool: Tool) -> str:
    """Return a tool's name for the catalog, without a server prefix that repeats its group."""
    return _UNSAFE.sub("_", tool.name.removeprefix(_hidden_prefix(tool)))


def _hidden_prefix(tool: Tool) -> str:
    server, _ = split_name(tool.name)
    return f"mcp__{server}__" if server is not None and server == tool.group else ""
