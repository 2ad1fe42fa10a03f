"""The plugin that hides tools until an agent asks for them."""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self

from palette.manager.allow_list import Changes
from palette.manager.config import TOOL_SEARCH, PaletteConfig
from palette.manager.hierarchy import Hierarchy
from palette.manager.naming import find_named
from palette.manager.ranking import prepare_ranking
from palette.manager.request import BadRequest, Request, search_tool
from palette.manager.results import Explanation, SearchOutcome, SearchResult
from palette.manager.search_index import IndexPool
from palette.manager.selection import search_result, select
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
    check_arguments,
)
from palette.search import engine_for

logger = logging.getLogger("palette")

Booster = Callable[[Agent, str], Mapping[str, float]]

_IGNORED = (
    f"resume() unlocked nothing: without {TOOL_SEARCH} among the names, they read as a request "
    f"that had no palette. Add {TOOL_SEARCH!r} to them, or use unlock()."
)


class PaletteSignals(NamedTuple):
    """The palette sends each with `agent`: the first two with `names`, the last with `result`."""

    unlocked: Signal
    released: Signal
    searched: Signal


class Palette:
    """Gives each agent a baseline and `tool_search`, from `load` until `unload`.

    Use it in a `with` block. Wherever a method takes an agent, it takes its id too.

    Args:
        runtime: The runtime whose agents it serves, present and future.
        config: The settings. Without them, every tool starts hidden.

    Attributes:
        runtime: The runtime.
        signals: `unlocked` and `released`, which are sent with `agent` and `names`, and
            `searched`, with `agent` and `result`.
    """

    def __init__(self, runtime: ToolRuntime, config: PaletteConfig | None = None) -> None:
        self.runtime = runtime
        self.signals = PaletteSignals(*(Signal(runtime.batch()) for _ in PaletteSignals._fields))
        self._boosters: tuple[Booster, ...] = ()
        self._config = _checked(config or PaletteConfig())
        self._hierarchy: Hierarchy | None = None
        self._undo = ExitStack()

    @property
    def config(self) -> PaletteConfig:
        """The settings that are in force."""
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
                registered, or the ranker's model cannot be loaded. Nothing has then changed.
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
                undo.enter_context(self.runtime.register(search_tool(self._answer, self.catalog)))
                index = ToolIndex(self.runtime, config, pool)
                hierarchy = Hierarchy(self.runtime, index, self._announce)
                hierarchy.attach(undo)
                self._config, self._hierarchy, self._undo = config, hierarchy, undo.pop_all()

    def unload(self) -> None:
        """Lift every restriction, forget every unlock, and remove `tool_search`."""
        with self.runtime.batch():
            self._hierarchy = None
            self._undo.close()

    def reload(self, config: PaletteConfig, keep_unlocks: bool = True) -> None:
        """Change the settings for all agents at once.

        Args:
            config: The new settings.
            keep_unlocks: With False, every agent goes back to its baseline.

        Raises:
            ValueError: The palette is not loaded, or `config` cannot be applied. The old
                settings then stay.
        """
        config = _checked(config)
        old, pool = self._config, self._loaded().index.pool
        if (old.ranker, old.hints) != (config.ranker, config.hints):
            engine = pool.engine if old.ranker == config.ranker else engine_for(config.ranker)
            pool = IndexPool(engine, config.hints)
        with self.runtime.batch():
            hierarchy = self._loaded()
            for agent in hierarchy.allow_lists:
                hierarchy.check_baseline(config, agent)
            hierarchy.index.configure(config, pool)
            self._config = config
            changes = Changes()
            # Children first, so that a budget does not count what they are about to take back.
            for own in reversed(hierarchy.allow_lists.values()):
                if keep_unlocks:
                    own.trim(changes)
                else:
                    own.remove(own.unlocks, changes)
            self._announce(changes)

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
            query: Words for what the tool should do.
            names: Tools to look up, with or without their group, in any usual spelling.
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
        """Lift some tools in each search, whatever the ranker. A `Journal` learns through this.

        Args:
            booster: For an agent and a query, gives what to add to the scores of some tools, by
                name. The best match scores 1, and only a boost of 1 or more can displace it.
                Named tools stay first, and restrictions hold.

        Returns:
            A handle that ends it.
        """

        def undo() -> None:
            self._boosters = tuple(each for each in self._boosters if each is not booster)

        with self.runtime.batch():
            self._boosters += (booster,)
        return Handle(undo, self.runtime.batch())

    def unlock(self, agent: Agent | str, names: Iterable[str]) -> list[str]:
        """Unlock tools without a search.

        Args:
            agent: A living agent, or its id.
            names: The tools. A name without its server's prefix means every tool so named.

        Returns:
            The names that are new to the agent.

        Raises:
            ValueError: A name is unknown or forbidden. Nothing is then unlocked.
        """
        with self.runtime.batch():
            view = self._view(agent)
            managed = [name for name in _listed(names) if not view.is_unmanaged(name)]
            found = {name: view.matching(name, view.permits) for name in managed}
            if refusals := [str(view.explain(name)) for name in found if not found[name]]:
                raise ValueError(f"Nothing was unlocked. {' '.join(refusals[:5])}")
            return self._grant(view, [name for each in found.values() for name in each])

    def resume(self, agent: Agent | str, names: Iterable[str]) -> list[str]:
        """Unlock again what a conversation's last request declared, as `restore` does.

        Args:
            agent: A living agent, or its id.
            names: The tools of that request. Without `tool_search` among them, the request had no
                palette, so nothing is unlocked and a warning is logged.

        Returns:
            The names that are new to the agent. Forbidden ones are left out.

        Raises:
            ValueError: The palette is not loaded, or the agent is not alive.
        """
        names = _listed(names)
        if names and TOOL_SEARCH not in names:
            logger.warning(_IGNORED)
            names = []
        return self.restore(agent, names)

    def restore(self, agent: Agent | str, names: Iterable[str]) -> list[str]:
        """Unlock again what was stored, whether it is registered yet or not.

        Args:
            agent: A living agent, or its id.
            names: Exact names. They count as used in this order.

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
        """Unlock again what a history shows, where no stored state tells of the unlocks.

        Each tool that was called is unlocked, unless it is unknown or forbidden. Each search is
        made again, without the `searched` signal.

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
            elif (
                check_arguments(name, search.parameters, read := search.read({**arguments})) is None
            ):
                with suppress(BadRequest):
                    self._search(agent, Request.of(**read), for_program=False, is_replay=True)

    def release(self, agent: Agent | str, names: Iterable[str]) -> list[str]:
        """Hide unlocked tools again, from this agent and the ancestors that had them for it.

        Args:
            agent: A living agent, or its id.
            names: The tools to hide.

        Returns:
            Those of the names that the agent had unlocked.

        Raises:
            ValueError: The palette is not loaded, or the agent is not alive.
        """
        with self.runtime.batch():
            view = self._view(agent)
            own = view.allow_list
            found = [
                [name] if name in own.unlocks else view.matching(name, view.permits)
                for name in _listed(names)
            ]
            own.remove([name for each in found for name in each], changes := Changes())
            self._announce(changes)
        return changes.released.get(own.agent, [])

    # Questions

    def unlocked(self, agent: Agent | str) -> list[str]:
        """Return the names that `agent` has unlocked, in order, registered at present or not."""
        with self.runtime.batch():
            if not self._hierarchy or (isinstance(agent, Agent) and not agent.alive):
                return []
            return [*self._view(agent).allow_list.unlocks]

    def held(self, agent: Agent | str) -> list[str]:
        """Return the unlocks that `agent` itself asked for or called, least recently used first.

        It has its other unlocks only for the sake of a descendant.
        """
        with self.runtime.batch():
            if not self.unlocked(agent):
                return []
            unlocks = self._view(agent).allow_list.unlocks
            held = [name for name, unlock in unlocks.items() if unlock.is_held]
            return sorted(held, key=lambda name: unlocks[name].last_used)

    def hidden(self, agent: Agent | str) -> list[Tool]:
        """Return the tools that a search could unlock for `agent`, sorted by name.

        Raises:
            ValueError: The palette is not loaded, or the agent is not alive.
        """
        with self.runtime.batch():
            return self._view(agent).hidden()

    def catalog(self, agent: Agent | str) -> str:
        """Return the text for the system prompt of `agent`: how to load tools, and their names.

        No unlock changes it.

        Raises:
            ValueError: The palette is not loaded, or the agent is not alive.
        """
        with self.runtime.batch():
            return self._view(agent).catalog().text

    def explain(self, agent: Agent | str, name: str) -> Explanation:
        """Tell a developer why `agent` does or does not see the tool `name`.

        The answer may name a forbidden tool, so keep it from the model.

        Raises:
            ValueError: The palette is not loaded, or the agent is not alive.
        """
        with self.runtime.batch():
            return self._view(agent).explain(name)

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
            result = search_result(view, request, named, ranking, selection, unlocked, released)
            self._announce(changes)
            if not is_replay:
                self.signals.searched.notify(self, agent=agent, result=result)
        return result

    def _boosts(self, agent: Agent, query: str) -> dict[str, float]:
        totals: dict[str, float] = {}
        for booster in self._boosters:
            for name, boost in booster(agent, query).items():
                totals[name] = totals.get(name, 0) + boost
        return totals

    def _grant(self, view: View, names: list[str]) -> list[str]:
        own = view.allow_list
        lacking = [n for n in names if n not in own.unlocks and view.index.defers(n)]
        changes = self._loaded().grant(view, [*dict.fromkeys(lacking)], spared=names)
        own.use(names)
        self._announce(changes)
        return changes.unlocked.get(own.agent, [])

    def _announce(self, changes: Changes) -> None:
        for signal, by_agent in (
            (self.signals.unlocked, changes.unlocked),
            (self.signals.released, changes.released),
        ):
            for agent, names in by_agent.items():
                if agent.alive:
                    signal.notify(self, agent=agent, names=names.copy())

    def _answer(self, call: ToolCall) -> ToolResult:
        if call.agent is None:
            return ToolResult.error("failed", f"{TOOL_SEARCH} loads tools for an agent. Pass one.")
        try:
            result = self._search(call.agent, Request.of(**call.arguments), call.in_program)
        except BadRequest as error:
            return ToolResult.error("invalid_arguments", str(error))
        return SearchOutcome(value=result.model_dump(by_alias=True), text=result.text, found=result)


def _checked(config: PaletteConfig) -> PaletteConfig:
    config = PaletteConfig.model_validate(config)
    PaletteConfig.model_validate(dict(config))  # model_copy(update=...) has checked nothing
    return config


def _listed(names: Iterable[str]) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"Expected a list of names, not one string: write [{names!r}].")
    return [*names]
