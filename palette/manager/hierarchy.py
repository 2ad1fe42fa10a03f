"""Keeps an allow list for every living agent, for as long as a palette is loaded.

The runtime knows nothing of the palette. `Hierarchy` listens to the runtime's signals: it restricts
each new agent, releases the unlocks of a disposed one, records each call as a use of the tool, and
updates the index when tools are registered or removed.
"""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from itertools import chain

from palette.manager.allow_list import AllowList, Changes
from palette.manager.config import PaletteConfig
from palette.manager.tool_index import ToolIndex
from palette.manager.view import View
from palette.runtime import Agent, Handle, Scope, Tool, ToolCall, ToolResult, ToolRuntime


class Hierarchy:
    """The allow lists of all agents. Call its methods under the runtime's lock."""

    def __init__(
        self, runtime: ToolRuntime, index: ToolIndex, announce: Callable[[Changes], None]
    ) -> None:
        self._runtime = runtime
        self._announce = announce
        self.index = index
        self.allow_lists: dict[Agent, AllowList] = {}
        self._handles: dict[Agent, Handle] = {}

    def attach(self, undo: ExitStack) -> None:
        """Restrict all present and future agents, and push the cleanup onto `undo`."""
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
        """Raise ValueError if a tool in `always_visible` is not registered for `agent`."""

        def is_registered(name: str) -> bool:
            # An ancestor's tool counts even if it is not inherited, because a sub-agent does not
            # inherit the framework tools of its parent's run.
            resolvers = map(self._runtime.resolver, chain([None], agent.lineage()))
            return any(name in scope.tools for each in resolvers for scope in each.scopes)

        if missing := [name for name in config.always_visible if not is_registered(name)]:
            raise ValueError(
                f"always_visible names tools that are not registered: {', '.join(missing)}. "
                "Register them first, or move them to `keep` if not every agent has them."
            )

    def grant(self, view: View, names: list[str], spared: Collection[str]) -> Changes:
        """Unlock `names`, which the agent lacks, and trim each affected agent to `max_unlocked`.

        Trimming never hides a tool in `names` or `spared`.
        """
        allow_list, changes = view.allow_list, Changes()
        shares = allow_list.parent and self.index.config.share_with_ancestors
        for name in names:
            allow_list.add(name, view.highest_in_scope(name) if shares else allow_list, changes)
        kept = {*names, *spared}
        for agent in changes.unlocked:
            if agent is allow_list.agent:
                allow_list.trim(changes, kept, view.forbidden_by)
            else:  # a tool that a descendant shares must never evict an ancestor's own unlock
                ancestor = self.allow_lists[agent]
                own = [name for name, unlock in ancestor.unlocks.items() if unlock.is_own]
                ancestor.trim(changes, kept.union(own))
        return changes

    def _allow_list_of(self, agent: Agent) -> AllowList:
        # Created on demand: an earlier receiver of `agent_created` may create a child of the new
        # agent, or search for it, before `_on_created` runs.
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
            changes = Changes()
            allow_list.remove(allow_list.unlocks, changes)
            self._announce(changes)

    def _on_called(self, _: object, call: ToolCall, result: ToolResult) -> None:
        with self._runtime.batch():
            if call.agent in self.allow_lists and result.error_code != "unknown_tool":
                self.allow_lists[call.agent].use([call.name])
