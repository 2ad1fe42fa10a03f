"""The catalogue as one agent may know it."""

from collections import Counter

from palette.manager.allow_list import AllowList
from palette.manager.catalogue import Catalogue
from palette.manager.results import Explanation
from palette.runtime import Access, ToolRuntime


class View:
    """Tells hidden from forbidden. It holds while the runtime's lock does; later it is a hint."""

    def __init__(self, runtime: ToolRuntime, catalogue: Catalogue, allow_list: AllowList) -> None:
        self._runtime = runtime
        self.catalogue = catalogue
        self.allow_list = allow_list
        self._local = allow_list.agent.local_tools
        self._host_bindings = [
            binding
            for binding in runtime.restrictions(allow_list.agent)
            if not isinstance(binding.restriction, AllowList)
        ]

    def permits(self, name: str) -> bool:
        """Whether `name` is a global tool that the agent has or could unlock."""
        is_global = name in self.catalogue.tools and name not in self._local
        return is_global and not (self._host_bindings and self.forbidder(name))

    def forbidder(self, name: str) -> str | None:
        """The id of the nearest agent on which the host forbids `name`."""
        with self._runtime.batch():
            for binding in self._host_bindings:
                if binding.access(name) < Access.CALLABLE:
                    return binding.owner.id
        return None

    def has(self, name: str) -> bool:
        """Whether a permitted tool is loaded."""
        return name in self.allow_list.unlocks or name in self.catalogue.baseline

    def is_outside(self, name: str) -> bool:
        """Whether `name` is a local or an exempt tool, which the agent has whatever we do."""
        return name in self._local or bool((tool := self._runtime.get(name)) and tool.exempt)

    def resolve(self, name: str) -> list[str]:
        """The permitted tool of this very name, or else all that go by it."""
        if self.permits(name):
            return [name]
        return [*filter(self.permits, self.catalogue.called(name))]

    def deferred_groups(self) -> Counter[str | None]:
        """How many permitted tools of each group are deferred, unlocked ones included."""
        tools, defers = self.catalogue.tools, self.catalogue.defers
        groups = self.catalogue.deferred_groups(self._host_bindings)
        shadowed = [n for n in self._local if n in tools and defers(n) and not self.forbidder(n)]
        return groups - Counter(tools[name].group for name in shadowed) if shadowed else groups

    def counts(self) -> tuple[int, int]:
        """How many global tools are visible, and how many hidden."""
        baseline = self.catalogue.baseline
        unlocked = sum(map(self.permits, self.allow_list.unlocks.keys() - baseline))
        visible = sum(map(self.permits, baseline)) + unlocked
        return visible, self.deferred_groups().total() - unlocked

    def explain(self, name: str) -> Explanation:
        about = {"agent": self.allow_list.agent.id, "name": name}
        if self.is_outside(name):
            return Explanation(**about, status="local" if name in self._local else "baseline")
        if name not in self.catalogue.tools:
            return Explanation(**about, status="not_registered")
        if owner := self.forbidder(name):
            return Explanation(**about, status="forbidden", by=owner)
        if name in self.catalogue.baseline:
            return Explanation(**about, status="baseline")
        if unlock := self.allow_list.unlocks.get(name):
            return Explanation(**about, status="unlocked", by=unlock.by)
        return Explanation(**about, status="hidden")
