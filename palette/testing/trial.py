"""Takes each step on both a host and the reference model, and fails as soon as they differ.

Some hosts keep an agent alive for a whole conversation. A *per-request* host instead creates an
agent for each request, and stores the unlocks itself. The trial detects such a host when it first
creates an agent. From then on, it attaches the test's tools and restrictions to each new agent.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import pytest

from palette.manager import TOOL_SEARCH, Palette, PaletteConfig
from palette.runtime import Agent, Ask, Handle, Tool, ToolCall, ToolRuntime
from palette.session import TOOL_CALL
from palette.testing.assertions import assert_no_leaks, catalog_words, draw_tree
from palette.testing.driver import Driver
from palette.testing.model import Model, Node
from palette.testing.overlap import Overlap, Request
from palette.testing.stepper import Stepper

BASELINE = "read"
HIDDEN = ("alpha", "bravo", "charlie")
LATE = "delta"
NAMES = (BASELINE, *HIDDEN, LATE)


class Trial:
    """One test's runtime, host and model.

    Attributes:
        fixed: Whether the host's tool lists stay the same when tools are unlocked.
        per_request: Whether the host makes an agent for each request.
    """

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
        self._preexisting = set(self._runtime.agents)
        """Agents that the host created itself, such as tenants. Test agents may be below them."""
        self._stepper = Stepper()
        self.fixed, self.sub_agents = self._driver.fixed, self._driver.sub_agents
        self.per_request = False
        self._forgotten: set[tuple[str, str]] = set()
        """Each sub-agent that keeps no state, with a tool for which it has searched."""

    def close(self) -> None:
        with self._stepper:
            self._stepper.run(self._driver.close)
        self._palette.unload()
        for restriction in self._restrictions:
            restriction.dispose()
        assert_no_leaks(self._runtime)

    # Steps through the driver

    def create(self, id: str, parent: str | None = None) -> None:
        parent = parent if self.sub_agents else None
        living = len(self._runtime.agents)
        self._stepper.run(self._driver.create, id, parent)
        agent = self._stepper.run(self._driver.agent, id)
        may_be_per_request = self.per_request or not self._agents
        if agent is None and may_be_per_request and len(self._runtime.agents) == living:
            self.per_request = True
        elif agent is None or agent in self._agents.values():
            self._fail(f"{id} has no agent of its own in the runtime.")
        elif self._lineage(agent)[1:2] != ([self._agents[parent]] if parent else []):
            self._fail(f"{id} should have the parent {parent}, but has {agent.parent}.")
        else:
            self._agents[id] = agent
        self.model.agents[id] = Node(parent)
        self._compare(just_created=id)
        self._check_catalog(id)

    def dispose(self, id: str) -> None:
        self._stepper.run(self._driver.dispose, id)
        for each in self.model.dispose(id):
            if not self.per_request and self._agents.pop(each).alive:
                self._fail(f"{each} has ended, but the runtime was not told.")
        self._compare()

    def search(self, id: str, name: str) -> None:
        self._request(self._driver.call, id, TOOL_SEARCH, {"names": [name]})
        is_sub_agent = self.model.agents[id].parent is not None
        if self.per_request and is_sub_agent and not self._driver.sub_agents_keep_state:
            self._forgotten.add((id, name))
        else:  # a per-request agent is disposed at once, so its ancestors lose what it shares
            self.model.search(id, name, may_share=not self.per_request)
        self._compare()

    def call(self, id: str, name: str) -> None:
        self._runs.clear()
        self._request(self._driver.call, id, name, {})
        undeclared_calls = self._driver.undeclared_calls or self.fixed
        self._expect_run(id, name, self.model.can_call(id, name, undeclared_calls))
        if self._runs:
            self.model.use(id, name)

    def call_and_decide(self, id: str, name: str, approve: bool) -> None:
        asked: list[bool] = []

        def ask(call: ToolCall) -> Ask | None:
            if call.name != name:
                return None
            asked.append(call.approved)
            return Ask("The suite asks.")

        self._runs.clear()
        with self._runtime.guard(ask):
            self._request(self._driver.call_and_decide, id, name, {}, approve)
        if not self.per_request:  # a framework resumes in a new run, with a new agent
            self._agents[id] = self._stepper.run(self._driver.agent, id)
        if asked[:1] != [False]:
            self._fail(f"The call of {name} by {id} should first wait for approval, but did not.")
        self._expect_run(id, name, approve, " once approved" if approve else " without approval")

    def search_together(self, names: Mapping[str, str]) -> None:
        """Make several root agents search concurrently. `names` maps each agent to its tool."""
        self._overlap([Request(id, TOOL_SEARCH, {"names": [name]}) for id, name in names.items()])
        for id, name in names.items():
            self.model.search(id, name, may_share=False)
        self._compare()

    def call_together(self, names: Mapping[str, str]) -> None:
        """Make several root agents call concurrently. `names` maps each to a different tool."""
        self._runs.clear()
        self._overlap([Request(id, name, {}) for id, name in names.items()])
        undeclared_calls = self._driver.undeclared_calls or self.fixed
        allowed = [id for id in names if self.model.can_call(id, names[id], undeclared_calls)]
        # A per-request agent is disposed by now and may have had any id, so compare only names.
        expected = [(names[id], None if self.per_request else self._agents[id]) for id in allowed]
        ran = [(name, None if self.per_request else agent) for name, _, agent in self._runs]
        if Counter(ran) != Counter(expected):
            self._fail(f"Calls at the same time should run {expected}, but the runs were {ran}.")

    def call_against_guard(self, id: str, name: str, verdict: Ask | str) -> None:
        """Call a tool twice while a guard asks or denies, and expect that nothing runs."""

        def call(*arguments: Any) -> None:
            with suppress(Exception):  # a host may pause or refuse by raising
                self._stepper.run(self._driver.call, *arguments)

        self._runs.clear()
        with self._runtime.guard(lambda call: verdict if call.name == name else None):
            for _ in range(2):  # a retry is no approval
                self._request(call, id, name, {})
        if self._runs:
            why = "nobody has approved it" if isinstance(verdict, Ask) else "a guard denies it"
            raise AssertionError(f"The call of {name} by {id} ran, though {why}.")

    def _overlap(self, requests: Sequence[Request]) -> None:
        if not self._driver.concurrent:
            pytest.skip("The host never serves two agents at once.")
        Overlap(self._driver.call, requests).run(self._runtime, self._stepper)

    def _expect_run(self, id: str, name: str, should_run: bool, note: str = "") -> None:
        run = (name, self.model.owner(id, name), self._agents.get(id))
        if self._runs != ([run] if should_run else []):
            outcome = f"run once as {id}" if should_run else "be refused"
            self._fail(
                f"The call of {name} by {id!r} should {outcome}{note}, but the runs were "
                f"{self._runs}, each as (tool, owner of its scope, calling agent)."
            )

    def _request(self, step: Callable[..., Any], id: str, *arguments: Any) -> Any:
        """Run a driver method for `id`.

        A per-request host creates new agents for `id` and its ancestors. Each is given the tools
        and restrictions that the model has for it.
        """
        if not self.per_request:
            return self._stepper.run(step, id, *arguments)
        lineage, made = self.model.lineage(id)[::-1], []

        def equip(_: object, agent: Agent) -> None:
            made.append(agent)
            depth = len(self._lineage(agent))
            if depth <= len(lineage):
                self._agents[lineage[depth - 1]] = agent
                self._equip(lineage[depth - 1], self.model.agents[lineage[depth - 1]])

        with self._runtime.signals.agent_created.connected_to(equip):
            outcome = self._stepper.run(step, id, *arguments)
        if left := [agent.id for agent in made if agent.alive]:
            raise AssertionError(f"A request of {id} has ended, but left {left} in the runtime.")
        if made and len(self._lineage(made[-1])) != len(lineage):
            above = [each.id for each in self._lineage(made[-1])[:0:-1]]
            raise AssertionError(
                f"A request of {id!r} should run below agents for {lineage[:-1]}, but runs below "
                f"{above}."
            )
        return outcome

    def _lineage(self, agent: Agent) -> list[Agent]:
        return [each for each in agent.lineage() if each not in self._preexisting]

    # Steps directly on the runtime or the palette

    def register(self, name: str) -> None:
        self._tools[name] = self._runtime.register(self._tool(name))
        self.model.tools.add(name)
        self._compare()

    def unregister(self, name: str) -> None:
        self._tools.pop(name).dispose()
        self.model.tools.remove(name)
        self._compare()

    def register_local(self, id: str, name: str) -> None:
        self.model.agents[id].local.add(name)
        self._equip(id, Node(None, local={name}))
        self._compare()

    def register_scoped(self, id: str, name: str) -> None:
        self.model.agents[id].scoped.add(name)
        self._equip(id, Node(None, scoped={name}))
        self._compare()

    def forbid(self, id: str, name: str) -> None:
        self.model.agents[id].forbidden.add(name)
        self._equip(id, Node(None, forbidden={name}))
        self._compare()

    def _equip(self, id: str, node: Node) -> None:
        """Give the runtime's agent, if it is alive, the tools and restrictions in `node`."""
        agent = self._agents.get(id)
        if agent and agent.alive:
            for name in node.local:
                self._runtime.register(self._tool(name, f"{id} alone"), agent)
            for name in node.scoped:
                self._runtime.register(self._tool(name, id), scope=agent)
            if node.forbidden:
                self._restrictions.append(self._runtime.restrict(agent, deny=node.forbidden))

    def release(self, id: str, name: str) -> None:
        self._palette.release(self._agents[id], [name])
        self.model.release(id, name)
        self._compare()

    def reload(self, keep_unlocks: bool, **settings: Any) -> None:
        self.model.config = self.model.config.model_copy(update=settings)
        self._palette.reload(self.model.config, keep_unlocks)
        if not keep_unlocks and not self.per_request:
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
        """Check that exactly the agents in `seen_by` see the tool, and check each agent's call."""
        having = [id for id in self.model.agents if name in self.model.visible(id)]
        wanted = {id for id in seen_by.split() if id in having or (id, name) not in self._forgotten}
        if set(having) != wanted:  # `_compare` has checked the host against the model
            self._fail(
                f"{name} should be seen by [{seen_by}], but is seen by [{' '.join(having)}]."
            )
        for id in self.model.agents:
            self.call(id, name)

    def _compare(self, just_created: str | None = None) -> None:
        for id, node in self.model.agents.items():
            seen, expected = self._sees(id), self.model.visible(id)
            node.ever_visible |= expected
            if self.fixed and id != just_created:
                # A fixed list may be out of date, but may show only tools that were once visible.
                if leaked := seen - node.ever_visible:
                    self._fail(f"{id} should see none of {sorted(leaked)}, but sees them.")
            elif seen != expected:
                self._fail(f"{id} should see {sorted(expected)}, but sees {sorted(seen)}.")

    def _check_catalog(self, id: str) -> None:
        """Check a new agent's system prompt. Older agents keep theirs, for the prompt cache."""
        if type(self._driver).instructions is Driver.instructions or not self.model.loaded:
            return
        named = catalog_words(self._request(self._driver.instructions, id) or "")
        if leaked := named.intersection(NAMES) - self.model.permitted(id):
            self._fail(f"The system prompt of {id} names {sorted(leaked)}, which it may not use.")

    def _sees(self, id: str) -> set[str]:
        names = set(self._request(self._driver.sees, id))
        self.fixed |= TOOL_CALL in names
        return names & {*NAMES, TOOL_SEARCH}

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
