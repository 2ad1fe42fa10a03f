"""The allow-lists of all living agents, for as long as a palette is loaded."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from palette.manager.allow_list import AllowList
from palette.manager.catalogue import Catalogue
from palette.manager.config import PaletteConfig
from palette.manager.view import View
from palette.runtime import Agent, Handle, ToolCall, ToolResult, ToolRuntime


class Change(NamedTuple):
    agent: Agent
    unlocked: list[str]
    released: list[str]


class Hierarchy:
    """Follows the runtime's signals. Its methods need the runtime's lock."""

    def __init__(self, runtime: ToolRuntime, catalogue: Catalogue) -> None:
        self._runtime = runtime
        self.catalogue = catalogue
        self.allow_lists: dict[Agent, AllowList] = {}
        self._handles: dict[Agent, Handle] = {}

    def attach(self, undo: ExitStack) -> None:
        undo.callback(self._lift_all)
        signals = self._runtime.signals
        for signal, receiver in (
            (signals.tools_changed, self._on_tools_changed),
            (signals.agent_created, self._on_created),
            (signals.agent_disposed, self._on_disposed),
            (signals.tool_called, self._on_called),
        ):
            signal.connect(receiver)
            undo.callback(signal.disconnect, receiver)
        for agent in self._runtime.agents:
            self._adopt(agent)

    def view(self, agent: Agent | str) -> View:
        self.catalogue.refresh()
        allow_list = self._adopt(self._runtime.agents.require(agent))
        return View(self._runtime, self.catalogue, allow_list)

    def check_baseline(self, config: PaletteConfig) -> None:
        if missing := [name for name in config.always_visible if not self._runtime.get(name)]:
            raise ValueError(
                f"always_visible names tools that are not registered: {', '.join(missing)}. "
                "Register them first, or move them to `keep` if they may come and go."
            )

    def grant(self, view: View, names: list[str], spared: Collection[str]) -> list[Change]:
        """Unlock `names`, which the agent lacks. The first change is the agent's own."""
        own, kept = view.allow_list, {*names, *spared}
        gained = own.add(names, by=own.agent.id)
        changes = [Change(own.agent, gained, own.trim(kept, view.forbidder) if gained else [])]
        if names and own.parent and self.catalogue.config.share_with_ancestors:
            for ancestor in own.parent.lineage():
                gained = ancestor.add(names, by=own.agent.id)
                changes.append(
                    Change(ancestor.agent, gained, ancestor.trim(kept) if gained else [])
                )
        return changes

    def _adopt(self, agent: Agent) -> AllowList:
        # A receiver ahead of ours may have made a child, or searched, before we hear of an agent.
        if agent not in self.allow_lists:
            self.check_baseline(self.catalogue.config)
            parent = self._adopt(agent.parent) if agent.parent else None
            self.allow_lists[agent] = AllowList(self.catalogue, agent, parent)
            self._handles[agent] = self._runtime.restrict(agent, self.allow_lists[agent])
        return self.allow_lists[agent]

    def _lift_all(self) -> None:
        for handle in self._handles.values():
            handle.dispose()
        self._handles.clear()
        self.allow_lists.clear()

    def _on_tools_changed(self, _: object, added: Sequence[str], removed: Sequence[str]) -> None:
        self.catalogue.refresh((*added, *removed))

    def _on_created(self, _: object, agent: Agent) -> None:
        self._adopt(agent)

    def _on_disposed(self, _: object, agent: Agent) -> None:
        if allow_list := self.allow_lists.pop(agent, None):
            allow_list.remove([*allow_list.unlocks])
            del self._handles[agent]

    def _on_called(self, _: object, call: ToolCall, result: ToolResult) -> None:
        with self._runtime.batch():
            if call.agent in self.allow_lists:
                self.allow_lists[call.agent].touch([call.name])
