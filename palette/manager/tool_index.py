"""Which tools the settings defer, and the palette's index of each scope."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from palette.manager.config import PaletteConfig
from palette.manager.scope_index import ScopeIndex
from palette.manager.search_index import IndexPool, SearchIndex
from palette.runtime import Agent, Patterns, Scope, Tool, ToolRuntime

_KEPT_ANSWERS = 4096


class ToolIndex:
    """Indexes each scope when it is first needed. Use it under the runtime's lock."""

    def __init__(self, runtime: ToolRuntime, config: PaletteConfig, pool: IndexPool) -> None:
        self._runtime = runtime
        self._by_owner: dict[Agent | None, dict[Scope, ScopeIndex]] = {}
        self.config, self.pool = config, pool
        self._take(config)

    def configure(self, config: PaletteConfig, pool: IndexPool) -> None:
        """Apply new settings. The ranker's indexes are kept unless `pool` is a different one."""
        is_same_pool = pool is self.pool
        if is_same_pool:
            self._change_hints(config.hints)
        else:
            self._close_searches()
        # The inventories and catalogs depend on every other setting.
        if is_same_pool and config.model_copy(update={"hints": self.config.hints}) == self.config:
            self.config = config
            return
        self._take(config)
        self.pool = pool
        for indexes in self._by_owner.values():
            for scope, old in indexes.items():
                search = old.search if is_same_pool else SearchIndex(pool, scope)
                indexes[scope] = ScopeIndex(scope, self.defers, search)

    def close(self) -> None:
        self._close_searches()
        self._by_owner.clear()

    def _take(self, config: PaletteConfig) -> None:
        self.config = config
        self._always_visible = frozenset(config.always_visible)
        # Cached, because a search calls it for every tool that it finds.
        self.defers: Callable[[str], bool] = lru_cache(maxsize=_KEPT_ANSWERS)(self._defers)
        self._defer, self._keep = Patterns(config.defer), Patterns(config.keep)

    def _indexes(self) -> list[ScopeIndex]:
        return [each for indexes in self._by_owner.values() for each in indexes.values()]

    def _change_hints(self, hints: Mapping[str, list[str]]) -> None:
        """Have the ranker read again only the tools whose hints have changed."""
        old, self.pool.hints = self.pool.hints, hints
        if changed := {name for name in {*old, *hints} if old.get(name) != hints.get(name)}:
            for index in self._indexes():
                for name in changed & index.scope.tools.keys():
                    index.search.note(name, index.scope.tools[name])
            self.pool.drop_unused()

    def _close_searches(self) -> None:
        for index in self._indexes():
            index.search.close()
        self.pool.drop_unused()

    def _defers(self, name: str) -> bool:
        """Return whether a tool of this name is hidden until it is unlocked."""
        return name in self._defer and name not in self._always_visible and name not in self._keep

    def of(self, scope: Scope) -> ScopeIndex:
        indexes = self._by_owner.setdefault(scope.owner, {})
        if scope not in indexes:
            indexes[scope] = ScopeIndex(scope, self.defers, SearchIndex(self.pool, scope))
        return indexes[scope]

    def baseline(self, agent: Agent) -> Iterable[str]:
        """Return the names in the agent's scopes that are not deferred."""
        scopes = self._runtime.resolver(agent).scopes
        return [n for scope in scopes for n in self.of(scope).unrestricted.inventory.baseline]

    def change(self, scope: Scope, added: Tool | None, removed: Tool | None) -> None:
        if index := self._by_owner.get(scope.owner, {}).get(scope):
            if removed:
                index.remove(removed)
                index.search.note(removed.name, None)
            if added:
                index.add(added)
                index.search.note(added.name, added)

    def forget(self, owner: Agent) -> None:
        for index in self._by_owner.pop(owner, {}).values():
            index.search.close()
