"""The rules of the hierarchy in plain sets, sharing no logic with the palette."""

from dataclasses import dataclass, field

from palette.manager import TOOL_SEARCH, PaletteConfig


@dataclass
class Node:
    parent: str | None
    unlocked: dict[str, list[str]] = field(default_factory=dict)
    """Each with the ancestors that share in it."""
    held: set[str] = field(default_factory=set)
    """The unlocks that it has asked for or called itself."""
    forbidden: set[str] = field(default_factory=set)
    local: set[str] = field(default_factory=set)
    scoped: set[str] = field(default_factory=set)
    ever_visible: set[str] = field(default_factory=set)


@dataclass
class Model:
    config: PaletteConfig
    loaded: bool = True
    tools: set[str] = field(default_factory=set)
    agents: dict[str, Node] = field(default_factory=dict)

    def lineage(self, id: str) -> list[str]:
        parent = self.agents[id].parent
        return [id] if parent is None else [id, *self.lineage(parent)]

    def permitted(self, id: str) -> set[str]:
        line = [self.agents[each] for each in self.lineage(id)]
        tools = self.tools.union(*(node.scoped for node in line))
        return tools.difference(*(node.forbidden for node in line))

    def owner(self, id: str, name: str) -> str | None:
        """Whose tool the name means for this agent. None is the global one."""
        if name in self.agents[id].local:
            return f"{id} alone"
        return next((each for each in self.lineage(id) if name in self.agents[each].scoped), None)

    def visible(self, id: str) -> set[str]:
        own = self.agents[id]
        if not self.loaded:
            return own.local | self.permitted(id)
        admitted = {*own.unlocked, *self.config.always_visible}
        return own.local | (self.permitted(id) & admitted) | {TOOL_SEARCH}

    def can_call(self, id: str, name: str, undeclared_calls: bool) -> bool:
        guessed = undeclared_calls and not self.config.enforce and name in self.permitted(id)
        return name in self.visible(id) or guessed

    def search(self, id: str, name: str, may_share: bool) -> None:
        if name in self.permitted(id) - self.visible(id):
            line = self.lineage(id) if may_share and self.config.share_with_ancestors else [id]
            owner = self.owner(id, name)
            line = line[: line.index(owner) + 1] if owner in line else line
            for at, each in enumerate(line):
                self.agents[each].unlocked.setdefault(name, line[at + 1 :])
        if name in self.permitted(id) - self.agents[id].local:
            self.use(id, name)

    def use(self, id: str, name: str) -> None:
        if name in self.agents[id].unlocked:
            self.agents[id].held.add(name)

    def release(self, id: str, name: str) -> None:
        self.agents[id].unlocked.pop(name, None)
        self.agents[id].held.discard(name)
        self._let_go()

    def dispose(self, id: str) -> list[str]:
        gone = [each for each in self.agents if id in self.lineage(each)]
        for each in gone:
            del self.agents[each]
        self._let_go()
        return gone

    def forget_unlocks(self) -> None:
        for node in self.agents.values():
            node.unlocked.clear()
            node.held.clear()

    def _let_go(self) -> None:
        """An agent keeps only what it holds itself, or what a descendant holds and shares."""
        kept = {
            (each, name)
            for id, node in self.agents.items()
            for name in node.held
            for each in (id, *node.unlocked[name])
        }
        for id, node in self.agents.items():
            node.unlocked = {n: above for n, above in node.unlocked.items() if (id, n) in kept}
