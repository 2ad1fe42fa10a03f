"""The plugin that hides tools until an agent asks for them.

`Palette` is the public interface. Its state lives in a `Hierarchy`, which exists from `load` until
`unload` and is guarded by the runtime's lock. Slow work, such as loading a model or ranking, runs
outside that lock, so that one agent's search does not block the others.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple, Self

from palette.manager.allow_list import Changes
from palette.manager.config import TOOL_SEARCH, PaletteConfig
from palette.manager.events import log_events
from palette.manager.hierarchy import Hierarchy
from palette.manager.results import Explanation, SearchOutcome, SearchResult
from palette.manager.search.naming import find_named
from palette.manager.search.ranking import prepare_ranking
from palette.manager.search.request import BadRequest, Request, request_in, search_tool
from palette.manager.search.selection import search_result, select
from palette.manager.search_index import IndexPool
from palette.manager.tool_index import ToolIndex
from palette.manager.view import View
from palette.runtime import (
    Agent,
    Handle,
    Signal,
    Tool,
    ToolCall,
    ToolResult,
    ToolRuntime,
    ToolSource,
)
from palette.search import engine_for

Booster = Callable[[Agent, str], Mapping[str, float]]
"""What `Palette.boost` takes."""


class PaletteSignals(NamedTuple):
    """All are sent with `agent`. `searched` also has `result`, and the other two have `names`."""

    unlocked: Signal
    released: Signal
    searched: Signal


class Palette:
    """Gives each agent a baseline and `tool_search`, from `load` until `unload`.

    Use it in a `with` block. Every method that takes an agent also accepts the agent's id.

    Args:
        runtime: The runtime. The palette applies to all its agents, present and future.
        config: The settings. Without them, every tool starts hidden.

    Attributes:
        runtime: The runtime.
        signals: `unlocked` and `released`, which are sent with `agent` and `names`, and
            `searched`, with `agent` and `result`.
    """

    def __init__(self, runtime: ToolRuntime, config: PaletteConfig | None = None) -> None:
        self.runtime = runtime
        self.signals = PaletteSignals(*(Signal(runtime.batch()) for _ in PaletteSignals._fields))
        self._boosters: dict[object, Booster] = {}
        self._config = _checked(config or PaletteConfig())
        self._hierarchy: Hierarchy | None = None
        self._undo = ExitStack()
        self._search_tool = ToolSource(runtime)

    @property
    def config(self) -> PaletteConfig:
        """The current settings."""
        return self._config

    @property
    def loaded(self) -> bool:
        """Whether the palette is attached to its runtime."""
        return self._hierarchy is not None

    # Life cycle

    def load(self) -> None:
        """Restrict every agent, present and future, and register `tool_search`.

        Raises:
            ValueError: The runtime has a `tool_search` already, a tool of `always_visible` is not
                registered, or the ranker's model cannot be loaded. A failed load changes nothing.
        """
        if self._hierarchy:
            return
        config = self._config
        # This may load a model, so it is done before the lock is taken.
        pool = IndexPool(engine_for(config.ranker), config.hints)
        with self.runtime.batch(), ExitStack() as undo:
            if not self._hierarchy:
                if self.runtime.get(TOOL_SEARCH):
                    raise ValueError(
                        f"{TOOL_SEARCH!r} is already registered. Unload the runtime's other "
                        "palette, or rename that tool."
                    )
                self._check_search_name(config)
                self._register_search(config)
                undo.callback(self._search_tool.dispose)
                index = ToolIndex(self.runtime, config, pool)
                hierarchy = Hierarchy(self.runtime, index, self._announce)
                hierarchy.attach(undo)
                log_events(self).attach(undo)
                self._config, self._hierarchy, self._undo = config, hierarchy, undo.pop_all()

    def unload(self) -> None:
        """Lift every restriction, forget every unlock, and remove `tool_search`."""
        with self.runtime.batch():
            hierarchy, self._hierarchy = self._hierarchy, None
            self._undo.close()
            if hierarchy:
                hierarchy.index.close()
        if hierarchy:
            hierarchy.index.pool.forget_closed()

    def reload(self, config: PaletteConfig, keep_unlocks: bool = True) -> None:
        """Change the settings for all agents at once.

        Args:
            config: The new settings.
            keep_unlocks: With False, every agent goes back to its baseline.

        Raises:
            ValueError: The palette is not loaded, or `config` cannot be applied. The old
                settings then remain in effect.
        """
        config = _checked(config)
        old, old_pool = self._config, self._loaded().index.pool
        pool = old_pool
        if old.ranker != config.ranker:
            pool = IndexPool(engine_for(config.ranker), config.hints)
        with self.runtime.batch():
            hierarchy = self._loaded()
            for agent in hierarchy.allow_lists:
                hierarchy.check_baseline(config, agent)
            if config.search_name != old.search_name:
                self._check_search_name(config)
                self._register_search(config)
            hierarchy.index.configure(config, pool)
            self._config = config
            changes = Changes()
            # Children first, so that an ancestor's `max_unlocked` does not count shared tools that
            # its children are about to release.
            for allow_list in reversed(hierarchy.allow_lists.values()):
                if keep_unlocks:
                    allow_list.trim(changes)
                else:
                    allow_list.remove(allow_list.unlocks, changes)
            self._announce(changes)
        if pool is not old_pool:
            old_pool.forget_closed()

    def __enter__(self) -> Self:
        self.load()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.unload()

    # Unlocking

    def search(
        self,
        agent: Agent | str,
        query: str | None = None,
        names: Iterable[str] | None = None,
        unlock: bool = True,
    ) -> SearchResult:
        """Search as the model does with `tool_search`.

        Args:
            agent: A living agent, or its id.
            query: Keywords that describe what the tool should do.
            names: Tools to look up, with or without their group, in any common naming style.
            unlock: With False, the search is a preview and unlocks nothing.

        Returns:
            What was found, with the `text` that the model would read.

        Raises:
            ValueError: The request is empty or too long, the palette is not loaded, or the agent
                is not alive.
        """
        request = Request.of(query or "", _listed(names or ()), unlock)
        return self._search(agent, request, for_program=False)

    def boost(self, booster: Booster) -> Handle:
        """Raise the scores of some tools in every search. A `Journal` applies its learning here.

        Args:
            booster: Takes an agent and a query, and returns the amount to add to each tool's
                score, by name. It works with any ranker. The best match scores 1, and only a boost
                of 1 or more can displace it. Tools requested by name stay first, and restrictions
                still apply.

        Returns:
            A handle that removes the booster.
        """
        with self.runtime.batch():
            self._boosters[key := object()] = booster
        return Handle(partial(self._boosters.pop, key), self.runtime.batch())

    def unlock(self, agent: Agent | str, names: Iterable[str]) -> list[str]:
        """Unlock tools without a search.

        Args:
            agent: A living agent, or its id.
            names: The tools. A name without a server prefix matches that tool on every server.

        Returns:
            The names that are new to the agent.

        Raises:
            ValueError: A name is unknown or forbidden. In that case nothing is unlocked.
        """
        with self.runtime.batch():
            view = self._view(agent)
            managed = [name for name in _listed(names) if not view.is_unmanaged(name)]
            found = {name: view.matching(name, view.permits) for name in managed}
            refusals = [str(view.explain(name)) for name in found if not found[name]]
            if refusals:
                raise ValueError(f"Nothing was unlocked. {' '.join(refusals[:5])}")
            return self._grant(view, [name for each in found.values() for name in each])

    def restore(self, agent: Agent | str, names: Iterable[str]) -> list[str]:
        """Restore stored unlocks, including tools that are not registered yet.

        Args:
            agent: A living agent, or its id.
            names: Exact names, least recently used first.

        Returns:
            The names that are new to the agent. Forbidden ones are left out.

        Raises:
            ValueError: The palette is not loaded, or the agent is not alive.
        """
        names = _listed(names)
        with self.runtime.batch():
            view = self._view(agent)
            wanted = [n for n in names if not (view.is_unmanaged(n) or view.forbidden_by(n))]
            return self._grant(view, wanted)

    def recover(self, agent: Agent | str, calls: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
        """Rebuild an agent's unlocks from its call history, for when they were not stored.

        Each tool that was called is unlocked, unless it is unknown or forbidden. Each search is
        repeated, without the `searched` signal.

        Args:
            agent: A living agent, or its id.
            calls: The registered name and the arguments of each call in the history, in order.

        Raises:
            ValueError: The palette is not loaded, or the agent is not alive.
        """
        search = self.runtime.get(TOOL_SEARCH)
        for name, arguments in calls:
            if name != TOOL_SEARCH or search is None:
                with self.runtime.batch():
                    view = self._view(agent)
                    self._grant(view, [name] if view.permits(name) else [])
                continue
            if request := request_in(search, arguments):
                with suppress(BadRequest):
                    self._search(agent, request, for_program=False, is_replay=True)

    def release(self, agent: Agent | str, names: Iterable[str]) -> list[str]:
        """Hide unlocked tools again, also from ancestors that had them only through this agent.

        Args:
            agent: A living agent, or its id.
            names: The tools to hide.

        Returns:
            The names that were unlocked and are now hidden.

        Raises:
            ValueError: The palette is not loaded, or the agent is not alive.
        """
        with self.runtime.batch():
            view = self._view(agent)
            allow_list = view.allow_list
            found = [
                [name] if name in allow_list.unlocks else view.matching(name, view.permits)
                for name in _listed(names)
            ]
            changes = Changes()
            allow_list.remove([name for each in found for name in each], changes)
            self._announce(changes)
        return changes.released.get(allow_list.agent, [])

    # Inspection

    def unlocked(self, agent: Agent | str) -> list[str]:
        """Return the names that `agent` has unlocked, in order, even if they are not registered."""
        with self.runtime.batch():
            if not self._hierarchy or (isinstance(agent, Agent) and not agent.alive):
                return []
            return [*self._view(agent).allow_list.unlocks]

    def own_unlocks(self, agent: Agent | str) -> list[str]:
        """Return the unlocks that `agent` itself asked for or called, least recently used first.

        The agent's other unlocks are tools that a descendant shares with it.
        """
        with self.runtime.batch():
            if not self.unlocked(agent):
                return []
            unlocks = self._view(agent).allow_list.unlocks
            own = [name for name, unlock in unlocks.items() if unlock.is_own]
            return sorted(own, key=lambda name: unlocks[name].last_used)

    def hidden(self, agent: Agent | str) -> list[Tool]:
        """Return the tools that a search could unlock for `agent`, sorted by name.

        Raises:
            ValueError: The palette is not loaded, or the agent is not alive.
        """
        with self.runtime.batch():
            return self._view(agent).hidden()

    def catalog(self, agent: Agent | str) -> str:
        """Return the text for the system prompt of `agent`: how to load tools, and their names.

        Unlocks never change the text, so they do not invalidate the prompt cache. It is empty if
        the settings hide none of the agent's tools.

        Raises:
            ValueError: The palette is not loaded, or the agent is not alive.
        """
        with self.runtime.batch():
            return self._view(agent).catalog().text

    def explain(self, agent: Agent | str, name: str) -> Explanation:
        """Tell a developer why `agent` does or does not see the tool `name`.

        The answer may name a forbidden tool, so do not show it to the model.

        Raises:
            ValueError: The palette is not loaded, or the agent is not alive.
        """
        with self.runtime.batch():
            return self._view(agent).explain(name)

    def _check_search_name(self, config: PaletteConfig) -> None:
        if config.search_name != TOOL_SEARCH and self.runtime.get(config.search_name):
            raise ValueError(f"search_name is {config.search_name!r}, as is a tool. Pick another.")

    def _register_search(self, config: PaletteConfig) -> None:
        self._search_tool.update([search_tool(self._answer, self.catalog, config.search_name)])

    def _loaded(self) -> Hierarchy:
        hierarchy = self._hierarchy
        if hierarchy is None:
            raise ValueError("The palette is not loaded. Call load(), or use it in a `with`.")
        return hierarchy

    def _view(self, agent: Agent | str) -> View:
        return self._loaded().view(agent)

    def _search(
        self, agent: Agent | str, request: Request, for_program: bool, is_replay: bool = False
    ) -> SearchResult:
        """Run a search. The lock is released while it ranks, so selection takes a new view."""
        request.check(self._config.max_query_chars)
        with self.runtime.batch():
            view = self._loaded().view(agent, for_program)
            named = find_named(view, request)
            rank = prepare_ranking(view, request, named)
        agent = view.allow_list.agent
        is_boosted = request.query and not named.query_is_name
        ranking = rank(self._boosts(agent, request.query) if is_boosted else {})
        with self.runtime.batch():
            view = self._loaded().view(agent, for_program)
            selection = select(view, request, named, ranking)
            changes = Changes()
            if request.unlock:
                view.allow_list.use(selection.visible)
                wanted = [tool.name for tool in selection.matches]
                changes = self._loaded().grant(view, wanted, spared=named.tools)
            unlocked, released = changes.unlocked.get(agent, []), changes.released.get(agent, [])
            outages = self.runtime.outages(agent, view.may_name_server)
            result = search_result(
                view, request, named, ranking, selection, unlocked, released, outages
            )
            self._announce(changes)
            if not is_replay:
                self.signals.searched.notify(self, agent=agent, result=result)
        return result

    def _boosts(self, agent: Agent, query: str) -> dict[str, float]:
        totals: dict[str, float] = {}
        for booster in self._boosters.copy().values():
            for name, boost in booster(agent, query).items():
                totals[name] = totals.get(name, 0) + boost
        return totals

    def _grant(self, view: View, names: list[str]) -> list[str]:
        allow_list = view.allow_list
        lacking = [n for n in names if n not in allow_list.unlocks and view.defers(n)]
        changes = self._loaded().grant(view, [*dict.fromkeys(lacking)], spared=names)
        allow_list.use(names)
        self._announce(changes)
        return changes.unlocked.get(allow_list.agent, [])

    def _announce(self, changes: Changes) -> None:
        for signal, by_agent in (
            (self.signals.unlocked, changes.unlocked),
            (self.signals.released, changes.released),
        ):
            for agent, names in by_agent.items():
                if agent.alive:
                    signal.notify(self, agent=agent, names=names.copy())

    def _answer(self, call: ToolCall) -> ToolResult:
        """Handle a call of `tool_search`."""
        if call.agent is None:
            return ToolResult.error("failed", f"{TOOL_SEARCH} loads tools for an agent. Pass one.")
        try:
            result = self._search(call.agent, Request.of(**call.arguments), call.in_program)
        except BadRequest as error:
            return ToolResult.error("invalid_arguments", str(error))
        return SearchOutcome(value=result.model_dump(by_alias=True), text=result.text, found=result)


def _checked(config: PaletteConfig) -> PaletteConfig:
    config = PaletteConfig.model_validate(config)
    PaletteConfig.model_validate(dict(config))  # model_copy(update=...) skips validation
    return config


def _listed(names: Iterable[str]) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"Expected a list of names, not one string: write [{names!r}].")
    return [*names]
