"""What the palette has worked out about one scope. It is read and changed under the runtime's lock.

A request or a search must not scan 10,000 tools. So each scope has an `Inventory` of all its tools,
and an `Admission` for each set of restrictions in use, with the tools that those let through.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from weakref import WeakValueDictionary

from palette.manager.catalog import Catalog, write_catalog
from palette.manager.inventory import Inventory, label_of
from palette.manager.results import Related
from palette.manager.search_index import SearchIndex
from palette.manager.summaries import Summaries
from palette.runtime import Scope, Tool, spellings
from palette.search import Subset

_KEPT_WITHOUT_OWNER = 32


class Admission:
    """The tools of a scope that one set of rules lets through.

    Attributes:
        inventory: The tools.
        subset: Their names, for the ranker. None if no rule applies.
    """

    def __init__(self, inventory: Inventory, subset: Subset | None = None) -> None:
        self.inventory, self.subset = inventory, subset
        self._catalog: tuple[object, Catalog] | None = None

    def catalog(self, inventories: Sequence[Inventory], max_bytes: int) -> Catalog:
        """Return the catalog of an agent whose nearest scope this is. The last one is reused."""
        key = max_bytes, [each.version for each in inventories]
        if self._catalog is None or self._catalog[0] != key:
            self._catalog = key, write_catalog(inventories, max_bytes)
        return self._catalog[1]


class ScopeIndex:
    """The index of one scope. Exempt tools are not in it.

    Attributes:
        scope: The scope.
        search: The ranker's index of it.
        unrestricted: What an agent without restrictions has of it.
        names_by_spelling: From a `normalized` name to the tools that it may mean.
    """

    def __init__(self, scope: Scope, defers: Callable[[str], bool], search: SearchIndex) -> None:
        self.scope, self.search = scope, search
        self.unrestricted = Admission(Inventory(defers))
        self.names_by_spelling: dict[str, list[str]] = {}
        self._defers = defers
        self._labels: dict[str, list[str]] = {}
        self._summaries: dict[str, Summaries] = {}
        # The agents that own the restrictions keep an admission alive, and `_recent` a few more.
        self._admissions = WeakValueDictionary[Hashable, Admission]()
        self._recent = deque[Admission](maxlen=_KEPT_WITHOUT_OWNER)
        for tool in scope.tools.values():
            self.add(tool)

    def add(self, tool: Tool) -> None:
        if tool.exempt:
            return
        self._forget_answers()
        self.unrestricted.inventory.add(tool)
        if summaries := self._summaries_with(tool):
            summaries.add(tool)
        for spelling in spellings(tool.name, tool.group):
            self.names_by_spelling.setdefault(spelling, []).append(tool.name)

    def remove(self, tool: Tool) -> None:
        if tool.exempt:
            return
        self._forget_answers()
        self.unrestricted.inventory.remove(tool)
        if summaries := self._summaries_with(tool):
            summaries.remove(tool)
        for spelling in spellings(tool.name, tool.group):
            self.names_by_spelling[spelling].remove(tool.name)
            if not self.names_by_spelling[spelling]:
                del self.names_by_spelling[spelling]

    def labels_like(self, label: str) -> list[str]:
        """Return the labels of the groups that are called `label`, in any case."""
        if not self._labels:
            for each in self.unrestricted.inventory.groups:
                self._labels.setdefault(each.casefold(), []).append(each)
        return self._labels.get(label.casefold(), [])

    def related(self, tool: Tool) -> Related:
        """Return the short line by which a search lists a deferred tool."""
        label = label_of(tool.group)
        if label not in self._summaries:  # a group's boilerplate is found on first use
            group = self.unrestricted.inventory.groups[label]
            self._summaries[label] = Summaries(group.tools.values())
        return self._summaries[label].related(tool)

    def admission(
        self, rules: Hashable | None, admitted: Callable[[], Iterable[Tool]]
    ) -> Admission:
        """Return what some rules let through.

        Args:
            rules: Stands for the rules' answers. With None, nothing is remembered.
            admitted: Asks the rules about every tool, if no earlier answer is known.
        """
        admission = self._admissions.get(rules)
        if admission is None:
            tools = [tool for tool in admitted() if not tool.exempt]
            subset = Subset([tool.name for tool in tools])
            admission = Admission(Inventory(self._defers, tools), subset)
            if rules is not None:
                self._admissions[rules] = admission
                self._recent.append(admission)
        return admission

    def forget_admission(self, rules: Hashable | None) -> None:
        self._admissions.pop(rules, None)

    def _forget_answers(self) -> None:
        self._labels.clear()
        if self._recent:
            self._admissions.clear()
            self._recent.clear()

    def _summaries_with(self, tool: Tool) -> Summaries | None:
        return self._summaries.get(label_of(tool.group)) if self._defers(tool.name) else None
