"""The palette's cached data about one scope. Read and change it under the runtime's lock.

A request or a search must not scan 10,000 tools. So each scope has an `Inventory` of all its tools,
and an `Admission` for each set of restrictions in use, with the tools that the restrictions allow.
Agents with the same restrictions share an admission. After a change to the scope's tools, an
admission catches up when it is next used, by judging only those tools.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import takewhile
from weakref import WeakValueDictionary

from palette.manager.catalog import Catalog, write_catalog
from palette.manager.config import PaletteConfig
from palette.manager.inventory import Inventory, label_of
from palette.manager.results import Related
from palette.manager.search_index import SearchIndex
from palette.manager.summaries import Summaries
from palette.runtime import Scope, Tool, normalized, spellings
from palette.search import Subset

_KEPT_WITHOUT_OWNER = 32
_KEPT_CHANGES = 10_000


class Admission:
    """The tools of a scope that one set of restrictions and request filters allows.

    Attributes:
        inventory: The tools.
        subset: Their names, for the ranker. None if nothing restricts the agent.
        change_count: How many of the scope's changes it reflects.
    """

    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self.subset: Subset | None = None
        self.change_count = 0
        self._tools: dict[str, Tool] = {}
        self._catalog: tuple[object, Catalog] | None = None

    def update(self, judged: Mapping[str, Tool | None]) -> None:
        """Take a tool for each of these names that is allowed now, and None for any other."""
        for name, tool in judged.items():
            if old := self._tools.pop(name, None):
                self.inventory.remove(old)
            if tool:
                self._tools[name] = tool
                self.inventory.add(tool)
        self.subset = Subset([*self._tools])

    def catalog(self, inventories: Sequence[Inventory], config: PaletteConfig) -> Catalog:
        """Return the catalog of an agent whose nearest scope this is. The latest one is cached.

        New settings bring new inventories, so they need no place in the key.
        """
        key = [each.version for each in inventories]
        if self._catalog is None or self._catalog[0] != key:
            self._catalog = key, write_catalog(inventories, config)
        return self._catalog[1]


class ScopeIndex:
    """The index of one scope. Exempt tools are not in it.

    Attributes:
        scope: The scope.
        search: The ranker's index of it.
        unrestricted: All its tools, for an agent without restrictions.
        names_by_spelling: Maps a `normalized` name to the tools that it may refer to.
    """

    def __init__(self, scope: Scope, defers: Callable[[str], bool], search: SearchIndex) -> None:
        self.scope, self.search = scope, search
        self.unrestricted = Admission(Inventory(defers))
        self.names_by_spelling: dict[str, list[str]] = {}
        self._defers = defers
        self._labels: dict[str, list[str]] = {}
        self._summaries: dict[str, Summaries] = {}
        # An admission lives as long as the agents whose restrictions it reflects, through
        # `AllowList.admissions`. `_recent` keeps the latest few alive without such an owner.
        self._admissions = WeakValueDictionary[Hashable, Admission]()
        self._recent = deque[Admission](maxlen=_KEPT_WITHOUT_OWNER)
        self._changed = OrderedDict[str, int]()
        """The number of the latest change of each tool that came or went, in that order."""
        self._change_count = self._last_forgotten_change = 0
        for tool in scope.tools.values():
            self.add(tool)

    def add(self, tool: Tool) -> None:
        if tool.exempt:
            return
        self._note_change(tool)
        self.unrestricted.inventory.add(tool)
        if summaries := self._summaries_with(tool):
            summaries.add(tool)
        for spelling in spellings(tool.name, tool.group):
            self.names_by_spelling.setdefault(spelling, []).append(tool.name)

    def remove(self, tool: Tool) -> None:
        if tool.exempt:
            return
        self._note_change(tool)
        self.unrestricted.inventory.remove(tool)
        if summaries := self._summaries_with(tool):
            summaries.remove(tool)
        for spelling in spellings(tool.name, tool.group):
            self.names_by_spelling[spelling].remove(tool.name)
            if not self.names_by_spelling[spelling]:
                del self.names_by_spelling[spelling]

    def labels_like(self, label: str) -> list[str]:
        """Return the group labels that equal `label`, ignoring case and separators."""
        if not self._labels:
            for each in self.unrestricted.inventory.groups:
                self._labels.setdefault(normalized(each), []).append(each)
        return self._labels.get(normalized(label), []) if normalized(label) else []

    def related(self, tool: Tool) -> Related:
        """Return the one-line summary with which a search lists a deferred tool."""
        label = label_of(tool.group)
        if label not in self._summaries:  # a group's boilerplate is found on first use
            group = self.unrestricted.inventory.groups[label]
            self._summaries[label] = Summaries(group.tools.values())
        return self._summaries[label].related(tool)

    def admission(self, rules: Hashable | None, admits: Callable[[Tool], bool]) -> Admission:
        """Return the tools that a set of restrictions and request filters allows.

        Args:
            rules: The cache key of the restrictions and filters. With None, nothing is cached.
            admits: Tells whether they allow a tool. It is asked only about those that are new to
                the cache.
        """
        admission, tools = self._admissions.get(rules), self.scope.tools
        if admission is None or admission.change_count < self._last_forgotten_change:
            admission, unjudged = Admission(Inventory(self._defers)), [*tools]
            if rules is not None:
                self._admissions[rules] = admission
                self._recent.append(admission)
        else:
            unjudged = self._changed_after(admission.change_count)
        if unjudged or admission.subset is None:
            found = {name: tools.get(name) for name in unjudged}
            try:
                admission.update(
                    {n: t if t and not t.exempt and admits(t) else None for n, t in found.items()}
                )
            except BaseException:  # a restriction has raised
                self.forget_admission(rules)
                raise
        admission.change_count = self._change_count
        return admission

    def forget_admission(self, rules: Hashable | None) -> None:
        self._admissions.pop(rules, None)

    def _note_change(self, tool: Tool) -> None:
        self._labels.clear()
        if not self._recent:  # there has been no admission yet
            return
        self._change_count += 1
        self._changed[tool.name] = self._change_count
        self._changed.move_to_end(tool.name)
        if len(self._changed) > _KEPT_CHANGES:
            _, self._last_forgotten_change = self._changed.popitem(last=False)

    def _changed_after(self, change: int) -> list[str]:
        return [*takewhile(lambda name: self._changed[name] > change, reversed(self._changed))]

    def _summaries_with(self, tool: Tool) -> Summaries | None:
        """Return the summaries of a deferred tool's group, if they have been built."""
        is_deferred = self._defers(tool.name) and not tool.always_visible
        return self._summaries.get(label_of(tool.group)) if is_deferred else None
