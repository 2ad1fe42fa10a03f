"""Takes each step on a host and on the model, and fails as soon as they differ."""

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from palette.manager import TOOL_SEARCH, Palette, PaletteConfig
from palette.runtime import Agent, Handle, Tool, ToolCall, ToolRuntime
from palette.testing.assertions import assert_no_leaks, draw_tree
from palette.testing.driver import Driver
from palette.testing.model import Model, Node

BASELINE = "read"
HIDDEN = ("alpha", "bravo", "charlie")
LATE = "delta"
NAMES = (BASELINE, *HIDDEN, LATE)


class Trial:
    def __init__(self, driver: Callable[[Palette], Driver], config: PaletteConfig) -> None:
        self.model = Model(config.model_copy(update={"always_visible": [BASELINE]}))
        self._runtime = ToolRuntime()
        self._palette = Palette(self._runtime, self.model.config)
        self._agents: dict[str, Agent] = {}
        self._tools: dict[str, Handle] = {}
        self._restrictions: list[Handle] = []
        self._runs: list[tuple[str, str | None, Agent | None]] = []
        for name in (BASELINE, *HIDDEN):
            self.register(name)
        self._palette.load()
        self._driver = driver(self._palette)
        for step in ("create", "dispose", "sees", "call", "close"):
            if inspect.iscoroutinefunction(getattr(self._driver, step)):
                raise TypeError(f"A driver's {step}() cannot be async. Run your loop in a thread.")

    def close(self) -> None:
        self._driver.close()
        self._palette.unload()
        for restriction in self._restrictions:
            restriction.dispose()
        assert_no_leaks(self._runtime)

    # Through the host

    def create(self, id: str, parent: str | None = None) -> None:
        self._driver.create(id, parent)
        agent = self._driver.agent(id)
        if agent is None or agent in self._agents.values():
            self._fail(f"{id} has no agent of its own in the runtime.")
        if agent.parent is not self._agents.get(parent or ""):
            self._fail(f"{id} should have the parent {parent}, but has {agent.parent}.")
        self._agents[id] = agent
        self.model.agents[id] = Node(parent)
        self._compare()

    def dispose(self, id: str) -> None:
        self._driver.dispose(id)
        for each in self.model.dispose(id):
            if self._agents.pop(each).alive:
                self._fail(f"{each} has ended, but the runtime was not told.")
        self._compare()

    def search(self, id: str, name: str) -> None:
        self._driver.call(id, TOOL_SEARCH, {"names": [name]})
        self.model.search(id, name)
        self._compare()

    def call(self, id: str, name: str) -> None:
        self._runs.clear()
        self._driver.call(id, name, {})
        run = (name, self.model.owner(id, name), self._agents[id])
        expected = [run] if self.model.can_call(id, name) else []
        if self._runs != expected:
            outcome = f"run once as {id}" if expected else "be refused"
            self._fail(
                f"The call of {name} by {id} should {outcome}, but the runs were {self._runs}."
            )

    # Behind the host's back

    def register(self, name: str) -> None:
        self._tools[name] = self._runtime.register(self._tool(name))
        self.model.tools.add(name)
        self._compare()

    def unregister(self, name: str) -> None:
        self._tools.pop(name).dispose()
        self.model.tools.remove(name)
        self._compare()

    def register_local(self, id: str, name: str) -> None:
        self._runtime.register(self._tool(name, f"{id} alone"), self._agents[id])
        self.model.agents[id].local.add(name)
        self._compare()

    def register_scoped(self, id: str, name: str) -> None:
        self._runtime.register(self._tool(name, id), scope=self._agents[id])
        self.model.agents[id].scoped.add(name)
        self._compare()

    def forbid(self, id: str, name: str) -> None:
        self._restrictions.append(self._runtime.restrict(self._agents[id], deny=[name]))
        self.model.agents[id].forbidden.add(name)
        self._compare()

    def release(self, id: str, name: str) -> None:
        self._palette.release(self._agents[id], [name])
        self.model.agents[id].unlocked.discard(name)
        self._compare()

    def reload(self, keep_unlocks: bool, **settings: Any) -> None:
        self.model.config = self.model.config.model_copy(update=settings)
        self._palette.reload(self.model.config, keep_unlocks)
        if not keep_unlocks:
            self.model.forget_unlocks()
        self._compare()

    def set_loaded(self, loaded: bool) -> None:
        if loaded:
            self._palette.load()
        else:
            self._palette.unload()
            self.model.forget_unlocks()
        self.model.loaded = loaded
        self._compare()

    # Checks

    def expect(self, name: str, seen_by: str) -> None:
        """Exactly the agents in `seen_by` see the tool, and every agent's call goes accordingly."""
        seeing = [id for id in self.model.agents if name in self._sees(id)]
        if set(seeing) != set(seen_by.split()):
            self._fail(f"{name} should be seen by [{seen_by}], but is by [{' '.join(seeing)}].")
        for id in self.model.agents:
            self.call(id, name)

    def _compare(self) -> None:
        for id in self.model.agents:
            seen, expected = self._sees(id), self.model.visible(id)
            if seen != expected:
                self._fail(f"{id} should see {sorted(expected)}, but sees {sorted(seen)}.")

    def _sees(self, id: str) -> set[str]:
        return {*NAMES, TOOL_SEARCH}.intersection(self._driver.sees(id))

    def _tool(self, name: str, owner: str | None = None) -> Tool:
        def run(call: ToolCall) -> str:
            self._runs.append((name, owner, call.agent))
            return "done"

        return Tool(name=name, description=f"The {name} tool.", handler=run)

    def _fail(self, problem: str) -> NoReturn:
        __tracebackhide__ = True
        parents = {id: node.parent for id, node in self.model.agents.items()}
        tree = draw_tree(parents, lambda id: ", ".join(sorted(self._sees(id))))
        raise AssertionError(f"{problem}\n{tree}")
