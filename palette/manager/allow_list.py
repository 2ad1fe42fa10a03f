"""The palette's restriction on one agent, and how it widens along the agent's ancestors.

An agent holds the tools that it has asked for or called. While it does, it lends them to its
ancestors, which see them too. When the last lender lets go, so does an ancestor.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from palette.manager.config import TOOL_SEARCH
from palette.manager.scope_index import Admission
from palette.manager.tool_index import ToolIndex
from palette.runtime import Access, Agent, Restriction

_clock = count(1)


@dataclass(slots=True)
class Unlock:
    top: "AllowList"
    """The highest ancestor that may be lent the tool, or the agent's own list if none may."""
    is_held: bool = False
    last_used: int = 0


class Changes:
    """What each agent has gained and lost in one step, in the order in which that happened."""

    def __init__(self) -> None:
        self.unlocked: dict[Agent, list[str]] = {}
        self.released: dict[Agent, list[str]] = {}


class AllowList(Restriction):
    """Admits the baseline and the agent's unlocks, and passes its descendants' through."""

    __slots__ = ("_index", "_lenders", "_needed_below", "admissions", "agent", "parent", "unlocks")

    def __init__(self, index: ToolIndex, agent: Agent, parent: "AllowList | None") -> None:
        self._index = index
        self.agent = agent
        self.parent = parent
        self.unlocks: dict[str, Unlock] = {}
        self.admissions: dict[bool, list[Admission]] = {}
        """Keeps alive what was last worked out from this agent's restrictions, by `for_request`."""
        self._needed_below: dict[str, int] = {}  # how many children admit each name
        self._lenders: dict[str, dict[Agent, None]] = {}  # the descendants that hold each name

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

    def lineage(self) -> Iterator["AllowList"]:
        """Yield this list, and then those of the agent's ancestors."""
        each: AllowList | None = self
        while each is not None:
            yield each
            each = each.parent

    def asker(self, name: str) -> Agent:
        """Return the agent for whose sake an unlock is here: this one, or a descendant."""
        return self.agent if self.unlocks[name].is_held else next(iter(self._lenders[name]))

    def add(self, name: str, top: "AllowList", changes: Changes) -> None:
        """Unlock a tool that the agent lacks, for it and for its ancestors up to `top`."""
        for each in (self, *self._ancestors_up_to(top)):
            if name not in each.unlocks:
                each.unlocks[name] = Unlock(top)
                changes.unlocked.setdefault(each.agent, []).append(name)
                if name not in each._needed_below:
                    each._tell_ancestors(name, +1)
            each.unlocks[name].last_used = next(_clock)
        self.use([name])

    def use(self, names: Iterable[str]) -> None:
        """Note that the agent itself has asked for or called these, if they are unlocked."""
        for name in names:
            if unlock := self.unlocks.get(name):
                unlock.last_used = next(_clock)
                if not unlock.is_held:
                    unlock.is_held = True
                    for ancestor in self._ancestors_up_to(unlock.top):
                        ancestor._lenders.setdefault(name, {})[self.agent] = None

    def remove(self, names: Iterable[str], changes: Changes) -> None:
        """Hide `names` again, also from the ancestors that had them for this agent's sake alone."""
        for name in [*names]:
            unlock = self._drop(name, changes)
            if unlock and unlock.is_held:
                for ancestor in self._ancestors_up_to(unlock.top):
                    ancestor._take_back(name, self.agent, changes)

    def trim(
        self,
        changes: Changes,
        spared: Collection[str] = (),
        is_forbidden: Callable[[str], object] = lambda _: False,
    ) -> None:
        """Hide the unlocks beyond the budget: lent ones first, and the least recently used."""
        budget = self._index.config.max_unlocked
        if budget is None or len(self.unlocks) <= budget:
            return
        counted = [n for n in self.unlocks if self._index.defers(n) and not is_forbidden(n)]
        age = {name: (each.is_held, each.last_used) for name, each in self.unlocks.items()}
        idle = sorted(set(counted).difference(spared), key=age.__getitem__)
        self.remove(idle[: max(len(counted) - budget, 0)], changes)

    def _take_back(self, name: str, lender: Agent, changes: Changes) -> None:
        del self._lenders[name][lender]
        if not self._lenders[name]:
            del self._lenders[name]
            if name in self.unlocks and not self.unlocks[name].is_held:
                self._drop(name, changes)

    def _drop(self, name: str, changes: Changes) -> Unlock | None:
        if unlock := self.unlocks.pop(name, None):
            changes.released.setdefault(self.agent, []).append(name)
            if name not in self._needed_below:
                self._tell_ancestors(name, -1)
        return unlock

    def _ancestors_up_to(self, top: "AllowList") -> Iterator["AllowList"]:
        each = self
        while each is not top and each.parent:
            each = each.parent
            yield each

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
