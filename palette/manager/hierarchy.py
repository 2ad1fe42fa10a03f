"""The allow-lists of all living agents, for as long as a palette is loaded."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from itertools import chain

from palette.manager.allow_list import AllowList, Changes
from palette.manager.config import PaletteConfig
from palette.manager.tool_index import ToolIndex
from palette.manager.view import View
from palette.runtime import Agent, Handle, Scope, Tool, ToolCall, ToolResult, ToolRuntime


class Hierarchy:
    """Follows the runtime's signals. Its methods need the runtime's lock."""

    def __init__(
        self, runtime: ToolRuntime, index: ToolIndex, announce: Callable[[Changes], None]
    ) -> None:
        self._runtime = runtime
        self._announce = announce
        self.index = index
        self.allow_lists: dict[Agent, AllowList] = {}
        self._handles: dict[Agent, Handle] = {}

    def attach(self, undo: ExitStack) -> None:
        undo.callback(self._lift_all)
        signals = self._runtime.signals
        for signal, receiver in (
            (signals.scope_changed, self._on_scope_changed),
            (signals.agent_created, self._on_created),
            (signals.agent_disposed, self._on_disposed),
            (signals.tool_called, self._on_called),
        ):
            signal.connect(receiver)
            undo.callback(signal.disconnect, receiver)
        for agent in self._runtime.agents:
            self._allow_list_of(agent)

    def view(self, agent: Agent | str, for_program: bool = False) -> View:
        allow_list = self._allow_list_of(self._runtime.agents.require(agent))
        return View(self._runtime, self.index, allow_list, for_program)

    def check_baseline(self, config: PaletteConfig, agent: Agent) -> None:
        def is_registered(name: str) -> bool:
            # An ancestor's tool counts even if it is not inherited: a run's child lacks its tools.
            resolvers = map(self._runtime.resolver, chain([None], agent.lineage()))
            return any(name in scope.tools for each in resolvers for scope in each.scopes)

        if missing := [name for name in config.always_visible if not is_registered(name)]:
            raise ValueError(
                f"always_visible names tools that are not registered: {', '.join(missing)}. "
                "Register them first, or move them to `keep` if not every agent has them."
            )

    def grant(self, view: View, names: list[str], spared: Collection[str]) -> Changes:
        """Unlock `names`, which the agent lacks, and keep each gainer within its budget."""
        own, changes = view.allow_list, Changes()
        shares = own.parent and self.index.config.share_with_ancestors
        for name in names:
            own.add(name, view.highest_in_scope(name) if shares else own, changes)
        kept = {*names, *spared}
        for agent in changes.unlocked:
            if agent is own.agent:
                own.trim(changes, kept, view.forbidden_by)
            else:  # what a child lends for a while must not cost an ancestor its own tools
                ancestor = self.allow_lists[agent]
                held = [name for name, unlock in ancestor.unlocks.items() if unlock.is_held]
                ancestor.trim(changes, kept.union(held))
        return changes

    def _allow_list_of(self, agent: Agent) -> AllowList:
        # A receiver ahead of ours may have made a child, or searched, before we hear of an agent.
        if agent not in self.allow_lists:
            self.check_baseline(self.index.config, agent)
            parent = self._allow_list_of(agent.parent) if agent.parent else None
            self.allow_lists[agent] = AllowList(self.index, agent, parent)
            self._handles[agent] = self._runtime.restrict(agent, self.allow_lists[agent])
        return self.allow_lists[agent]

    def _lift_all(self) -> None:
        for handle in self._handles.values():
            handle.dispose()
        self._handles.clear()
        self.allow_lists.clear()

    def _on_scope_changed(
        self, _: object, scope: Scope, added: Tool | None, removed: Tool | None
    ) -> None:
        self.index.change(scope, added, removed)

    def _on_created(self, _: object, agent: Agent) -> None:
        self._allow_list_of(agent)

    def _on_disposed(self, _: object, agent: Agent) -> None:
        self.index.forget(agent)
        if allow_list := self.allow_lists.pop(agent, None):
            del self._handles[agent]
            allow_list.remove(allow_list.unlocks, changes := Changes())
            self._announce(changes)

    def _on_called(self, _: object, call: ToolCall, result: ToolResult) -> None:
        with self._runtime.batch():
            if call.agent in self.allow_lists and result.error_code != "unknown_tool":
                self.allow_lists[call.agent].use([call.name])
