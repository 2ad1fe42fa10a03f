"""The rules of the hierarchy in plain sets, sharing no logic with the palette."""

from dataclasses import dataclass, field

from palette.manager import TOOL_SEARCH, PaletteConfig


@dataclass
class Node:
    parent: str | None
    unlocked: set[str] = field(default_factory=set)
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
        admitted = own.unlocked.union(self.config.always_visible)
        return own.local | (self.permitted(id) & admitted) | {TOOL_SEARCH}

    def can_call(self, id: str, name: str, undeclared_calls: bool) -> bool:
        guessed = undeclared_calls and not self.config.enforce and name in self.permitted(id)
        return name in self.visible(id) or guessed

    def search(self, id: str, name: str) -> None:
        if name in self.permitted(id) - self.visible(id):
            for each in self.lineage(id) if self.config.share_with_ancestors else [id]:
                self.agents[each].unlocked.add(name)
                if each == self.owner(id, name):
                    break

    def dispose(self, id: str) -> list[str]:
        gone = [each for each in self.agents if id in self.lineage(each)]
        for each in gone:
            del self.agents[each]
        return gone

    def forget_unlocks(self) -> None:
        for node in self.agents.values():
            node.unlocked.clear()
