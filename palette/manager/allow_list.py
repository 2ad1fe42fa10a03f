"""The palette's restriction on one agent, and how it widens along the agent's ancestors."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import count

from palette.manager.config import TOOL_SEARCH
from palette.manager.tool_index import ToolIndex
from palette.runtime import Access, Agent, Restriction

_clock = count(1)


@dataclass(slots=True)
class Unlock:
    by: str
    """The id of the agent that asked: this one, or a descendant."""
    last_used: int


class AllowList(Restriction):
    """Admits the baseline and the agent's unlocks, and passes its descendants' through."""

    __slots__ = ("_index", "_needed_below", "agent", "parent", "unlocks")

    def __init__(self, index: ToolIndex, agent: Agent, parent: "AllowList | None") -> None:
        self._index = index
        self.agent = agent
        self.parent = parent
        self.unlocks: dict[str, Unlock] = {}
        self._needed_below: dict[str, int] = {}  # how many children admit each name

    def access(self, name: str) -> Access:
        if name in self.unlocks or not self._index.defers(name):
            return Access.DECLARED
        if not self._index.config.enforce:
            return Access.CALLABLE
        return Access.PASSED_THROUGH if name in self._needed_below else Access.EXCLUDED

    def listing(self) -> Mapping[str, int]:
        places = {name: place for place, name in enumerate(self.unlocks, start=1)}
        return places | dict.fromkeys(self._index.baseline(self.agent), 0)

    def refusal(self, name: str) -> str:
        arguments = json.dumps({"names": [name]}, ensure_ascii=False)
        return f"Tool {name!r} is not loaded. Call {TOOL_SEARCH} with {arguments}, then try again."

    def add(self, names: Collection[str], by: str) -> list[str]:
        """Unlock `names`, and return the new ones."""
        new = [name for name in names if name not in self.unlocks]
        for name in new:
            self.unlocks[name] = Unlock(by, 0)
            if name not in self._needed_below:
                self._tell_ancestors(name, +1)
        self.touch(names)
        return new

    def remove(self, names: Iterable[str]) -> list[str]:
        """Hide `names` again, and return those that were unlocked."""
        gone = [name for name in names if self.unlocks.pop(name, None)]
        for name in gone:
            if name not in self._needed_below:
                self._tell_ancestors(name, -1)
        return gone

    def touch(self, names: Iterable[str]) -> None:
        for name in names:
            if unlock := self.unlocks.get(name):
                unlock.last_used = next(_clock)

    def trim(
        self, spared: Collection[str] = (), is_forbidden: Callable[[str], object] = lambda _: False
    ) -> list[str]:
        """Hide the least recently used unlocks beyond the budget, and return them."""
        budget = self._index.config.max_unlocked
        if budget is None or len(self.unlocks) <= budget:
            return []
        counted = [n for n in self.unlocks if self._index.defers(n) and not is_forbidden(n)]
        idle = sorted(set(counted).difference(spared), key=lambda n: self.unlocks[n].last_used)
        return self.remove(idle[: max(len(counted) - budget, 0)])

    def _tell_ancestors(self, name: str, change: int) -> None:
        """This list has begun (+1) or ceased (-1) to admit `name`."""
        ancestor = self.parent
        while ancestor is not None:
            needed = ancestor._needed_below
            before = needed.pop(name, 0)
            if after := before + change:
                needed[name] = after
            if name in ancestor.unlocks or (before and after):
                return  # what it admits is unchanged
            ancestor = ancestor.parent
