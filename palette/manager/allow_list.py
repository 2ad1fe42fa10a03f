"""The palette's restriction on one agent, and how an unlock affects the agent's ancestors.

An agent's *own* unlocks are the tools that it has asked for or called. With `share_with_ancestors`,
each own unlock is shared with the agent's ancestors, which then see the tool too. An ancestor loses
a shared tool when the last descendant that shares it releases it, unless the ancestor has made the
tool its own by then.

Descendants inherit whatever a restriction excludes. So an allow list must not exclude a tool that a
descendant has unlocked, whether shared or not, and answers `PASSED_THROUGH` instead. Each list
counts the children that need each tool, so `access` never walks the tree.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from palette.manager.scope_index import Admission
from palette.manager.tool_index import ToolIndex
from palette.runtime import Access, Agent, Restriction, Tool

_clock = count(1)


@dataclass(slots=True)
class Unlock:
    """One tool's entry in an allow list."""

    top: "AllowList"
    """The highest ancestor that the tool may be shared with, or the agent's list if none."""
    is_own: bool = False
    """Whether the agent itself asked for or called the tool. If not, a descendant shares it."""
    last_used: int = 0


class Changes:
    """The tools that each agent gained and lost in one operation, in order."""

    def __init__(self) -> None:
        self.unlocked: dict[Agent, list[str]] = {}
        self.released: dict[Agent, list[str]] = {}


class AllowList(Restriction):
    """Admits the baseline and the agent's unlocks, and passes its descendants' unlocks through."""

    __slots__ = (
        "_index",
        "_needed_below",
        "_shared_by",
        "admissions",
        "agent",
        "parent",
        "unlocks",
    )

    binds_descendants = False

    def __init__(self, index: ToolIndex, agent: Agent, parent: "AllowList | None") -> None:
        self._index = index
        self.agent = agent
        self.parent = parent
        self.unlocks: dict[str, Unlock] = {}
        self.admissions: dict[bool, list[Admission]] = {}
        """Keeps this agent's cached lists of permitted tools alive: one for requests, and one for
        Code Mode. `ScopeIndex` holds them only weakly."""
        self._needed_below: dict[str, int] = {}  # how many children admit each name
        self._shared_by: dict[str, dict[Agent, None]] = {}  # the descendants that share each name

    def access(self, name: str) -> Access:
        if name in self.unlocks or not self._index.defers(name):
            return Access.DECLARED
        if not self._index.config.enforce:
            return Access.CALLABLE
        return Access.PASSED_THROUGH if name in self._needed_below else Access.EXCLUDED

    def access_to(self, tool: Tool) -> Access:
        return Access.DECLARED if tool.always_visible else self.access(tool.name)

    def listing(self) -> Mapping[str, int]:
        places = {name: place for place, name in enumerate(self.unlocks, start=1)}
        return places | dict.fromkeys(self._index.baseline(self.agent), 0)

    def refusal(self, name: str) -> str:
        arguments = json.dumps({"names": [name]}, ensure_ascii=False)
        search = self._index.config.search_name
        return f"Tool {name!r} is not loaded. Call {search} with {arguments}, then try again."

    def lineage(self) -> Iterator["AllowList"]:
        """Yield this list, and then the lists of the agent's ancestors."""
        each: AllowList | None = self
        while each is not None:
            yield each
            each = each.parent

    def unlocked_by(self, name: str) -> Agent:
        """Return this agent if the unlock is its own, or else a descendant that shares it."""
        return self.agent if self.unlocks[name].is_own else next(iter(self._shared_by[name]))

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
        """Mark each unlocked tool in `names` as just used, and as the agent's own unlock."""
        for name in names:
            if unlock := self.unlocks.get(name):
                unlock.last_used = next(_clock)
                if not unlock.is_own:
                    unlock.is_own = True
                    for ancestor in self._ancestors_up_to(unlock.top):
                        ancestor._shared_by.setdefault(name, {})[self.agent] = None

    def remove(self, names: Iterable[str], changes: Changes) -> None:
        """Hide `names` again, also from ancestors that had them only through this agent."""
        for name in [*names]:
            unlock = self._drop(name, changes)
            if unlock and unlock.is_own:
                for ancestor in self._ancestors_up_to(unlock.top):
                    ancestor._unshare(name, self.agent, changes)

    def trim(
        self,
        changes: Changes,
        spared: Collection[str] = (),
        is_forbidden: Callable[[str], object] = lambda _: False,
    ) -> None:
        """Hide unlocks until at most `max_unlocked` are left, but none that is in `spared`.

        Tools that descendants share go before the agent's own unlocks, and within each kind the
        least recently used go first. Baseline and forbidden tools do not count.
        """
        budget = self._index.config.max_unlocked
        if budget is None or len(self.unlocks) <= budget:
            return
        counted = [n for n in self.unlocks if self._index.defers(n) and not is_forbidden(n)]
        priority = {name: (each.is_own, each.last_used) for name, each in self.unlocks.items()}
        evictable = sorted(set(counted).difference(spared), key=priority.__getitem__)
        excess = max(len(counted) - budget, 0)
        self.remove(evictable[:excess], changes)

    def _unshare(self, name: str, descendant: Agent, changes: Changes) -> None:
        """End a descendant's sharing of `name`, and hide the tool if nothing else keeps it."""
        del self._shared_by[name][descendant]
        if not self._shared_by[name]:
            del self._shared_by[name]
            if name in self.unlocks and not self.unlocks[name].is_own:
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
        """Update the ancestors' counts, as this list now admits `name` (+1) or stopped (-1)."""
        ancestor = self.parent
        while ancestor is not None:
            needed = ancestor._needed_below
            before = needed.pop(name, 0)
            after = before + change
            if after:
                needed[name] = after
            if name in ancestor.unlocks or (before and after):
                return  # this ancestor admits the same tools as before, so higher counts stay
            ancestor = ancestor.parent
