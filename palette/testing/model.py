"""The reference model: which tools each agent should see and be able to call.

It restates the palette's rules with plain sets, and recomputes each answer from scratch. It shares
no logic with the palette, so a bug in the palette cannot also hide in the model.
"""

from dataclasses import dataclass, field

from palette.manager import TOOL_SEARCH, PaletteConfig


@dataclass
class Node:
    """The expected state of one agent."""

    parent: str | None
    unlocked: dict[str, list[str]] = field(default_factory=dict)
    """Maps each unlocked tool to the ancestors that it is shared with."""
    own_unlocks: set[str] = field(default_factory=set)
    """The unlocks that the agent itself has asked for or called."""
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
        lineage = [self.agents[each] for each in self.lineage(id)]
        tools = self.tools.union(*(node.scoped for node in lineage))
        return tools.difference(*(node.forbidden for node in lineage))

    def owner(self, id: str, name: str) -> str | None:
        """Return the owner of the tool that `name` refers to for this agent, or None if global."""
        if name in self.agents[id].local:
            return f"{id} alone"
        return next((each for each in self.lineage(id) if name in self.agents[each].scoped), None)

    def visible(self, id: str) -> set[str]:
        node = self.agents[id]
        if not self.loaded:
            return node.local | self.permitted(id)
        admitted = {*node.unlocked, *self.config.always_visible}
        return node.local | (self.permitted(id) & admitted) | {TOOL_SEARCH}

    def can_call(self, id: str, name: str, undeclared_calls: bool) -> bool:
        guessed = undeclared_calls and not self.config.enforce and name in self.permitted(id)
        return name in self.visible(id) or guessed

    def search(self, id: str, name: str, may_share: bool) -> None:
        if name in self.permitted(id) - self.visible(id):
            lineage = self.lineage(id) if may_share and self.config.share_with_ancestors else [id]
            owner = self.owner(id, name)
            lineage = lineage[: lineage.index(owner) + 1] if owner in lineage else lineage
            for at, each in enumerate(lineage):
                self.agents[each].unlocked.setdefault(name, lineage[at + 1 :])
        if name in self.permitted(id) - self.agents[id].local:
            self.use(id, name)

    def use(self, id: str, name: str) -> None:
        if name in self.agents[id].unlocked:
            self.agents[id].own_unlocks.add(name)

    def release(self, id: str, name: str) -> None:
        self.agents[id].unlocked.pop(name, None)
        self.agents[id].own_unlocks.discard(name)
        self._drop_unneeded_unlocks()

    def dispose(self, id: str) -> list[str]:
        gone = [each for each in self.agents if id in self.lineage(each)]
        for each in gone:
            del self.agents[each]
        self._drop_unneeded_unlocks()
        return gone

    def forget_unlocks(self) -> None:
        for node in self.agents.values():
            node.unlocked.clear()
            node.own_unlocks.clear()

    def _drop_unneeded_unlocks(self) -> None:
        """Keep only each agent's own unlocks, and the unlocks that a descendant shares with it."""
        kept = {
            (each, name)
            for id, node in self.agents.items()
            for name in node.own_unlocks
            for each in (id, *node.unlocked[name])
        }
        for id, node in self.agents.items():
            node.unlocked = {
                name: ancestors for name, ancestors in node.unlocked.items() if (id, name) in kept
            }
