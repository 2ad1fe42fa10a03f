"""The tests that every host with tenants should pass."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import Any, ClassVar, NamedTuple, NoReturn

import pytest

from palette.manager import TOOL_SEARCH, Palette, PaletteConfig
from palette.runtime import Tool, ToolCall, ToolRuntime
from palette.testing.assertions import assert_no_leaks, catalog_words, draw_tree
from palette.testing.driver import Driver
from palette.testing.stepper import Stepper

_TENANTS = ("acme", "globex")
_VIEWERS = "acme-viewers"
"""A role. It is below acme, and may not use the group `admin`."""
_USERS = {"ann": "acme", "vic": _VIEWERS, "gus": "globex"}
_CATALOGS = {
    "acme": {"acme_shop", "acme_secret", "invoices", "admin", "erase"},
    _VIEWERS: {"acme_shop", "acme_secret", "invoices"},
    "globex": {"globex_shop", "globex_secret", "invoices", "admin", "erase"},
}
"""The groups and tools that the catalog names below each of these agents."""


class _Run(NamedTuple):
    tool_of: str | None
    under: str | None
    context: Any

    def __str__(self) -> str:
        tool = f"the tool of {self.tool_of}" if self.tool_of else "the global tool"
        return f"{tool}, under {self.under or 'no tenant'}, with the context {self.context!r}"


class TenantTrial:
    """One test's runtime and host, with two tenants and a role."""

    def __init__(self, driver: Callable[[Palette], Driver]) -> None:
        self._runtime, self._undo = ToolRuntime(), ExitStack()
        self._runs: list[_Run] = []
        self._filtered: set[str] = set()
        self._parents: dict[str, str | None] = {"acme": None, _VIEWERS: "acme", "globex": None}
        self._users: dict[str, tuple[str, str]] = {}
        """Each agent's tenant and context."""
        self._register("whoami", None)
        self._register("erase", "admin")
        palette = Palette(self._runtime, PaletteConfig(always_visible=["whoami"]))
        self._undo.enter_context(palette)
        for id, parent in self._parents.items():
            self._undo.enter_context(self._runtime.agents.create(id, parent))
        for id in _TENANTS:
            for name in ("invoices", f"{id}_secret"):
                self._register(name, f"{id}_shop", id)
        self._runtime.restrict(_VIEWERS, deny=lambda tool: tool.group == "admin")
        self._driver, self._stepper = driver(palette), Stepper()

    def close(self) -> None:
        with self._stepper:
            self._stepper.run(self._driver.close)
        self._undo.close()
        assert_no_leaks(self._runtime)

    def create(self, id: str, tenant: str, context: str) -> None:
        create: Any = self._driver.create
        self._stepper.run(lambda: create(id, None, tenant=tenant, context=context))
        self._parents[id], self._users[id] = tenant, (tenant, context)

    def create_sub_agent(self, id: str, parent: str) -> None:
        if not self._driver.sub_agents:
            pytest.skip("The host has no sub-agents.")
        self._stepper.run(self._driver.create, id, parent)
        self._parents[id], self._users[id] = parent, self._users[parent]

    def dispose(self, id: str) -> None:
        self._stepper.run(self._driver.dispose, id)
        del self._parents[id], self._users[id]

    def expect_run(self, id: str, name: str, tool_of: str | None = None) -> None:
        runs, wanted = self._search_and_call(id, name), _Run(tool_of, *self._users[id])
        if runs != [wanted]:
            ran = "; and ".join(map(str, runs)) or "nothing"
            self._fail(f"The call of {name} by {id} should run {wanted}, but it ran {ran}.")

    def expect_refusal(self, id: str, name: str) -> None:
        if runs := self._search_and_call(id, name):
            self._fail(
                f"{name} is not for {id}, who is under {self._users[id][0]}, but it ran {runs[0]}."
            )
        if name in self._stepper.run(self._driver.sees, id):
            self._fail(f"{name} is not for {id}, who is under {self._users[id][0]}, but sees it.")

    def expect_own_instructions(self, id: str) -> None:
        text = self._stepper.run(self._driver.instructions, id) or ""
        named = catalog_words(text) & set().union(*_CATALOGS.values())
        wanted = _CATALOGS[self._users[id][0]] - self._filtered
        if named != wanted:
            self._fail(
                f"The system prompt of {id} should name {sorted(wanted)}, but names "
                f"{sorted(named)}. Make it for each agent."
            )

    def filter_out(self, name: str) -> None:
        self._filtered.add(name)
        self._undo.enter_context(self._runtime.filter_requests(lambda _, each: each != name))

    def _search_and_call(self, id: str, name: str) -> list[_Run]:
        self._runs.clear()
        self._stepper.run(self._driver.call, id, TOOL_SEARCH, {"names": [name]})
        self._stepper.run(self._driver.call, id, name, {})
        return self._runs.copy()

    def _register(self, name: str, group: str | None, owner: str | None = None) -> None:
        def run(call: ToolCall) -> str:
            line = [each.id for each in call.agent.lineage()] if call.agent else []
            under = next((id for id in line if id in _CATALOGS), None)
            self._runs.append(_Run(owner, under, self._driver.context_of(call)))
            return "done"

        tool = Tool(name=name, description=f"The {name} tool.", handler=run, group=group)
        self._runtime.register(tool, scope=owner)

    def _fail(self, problem: str) -> NoReturn:
        __tracebackhide__ = True
        contexts = {id: f"context {context!r}" for id, (_, context) in self._users.items()}
        tree = draw_tree(self._parents, lambda id: contexts.get(id, "made by the suite"))
        raise AssertionError(f"{problem}\n{tree}")


class TenantSuite:
    """Subclass it as `Test...`, and set `driver` to your `Driver` class.

    The driver's `create` must also take `tenant=` and `context=`, and it needs `instructions`. Each
    test starts with ann of acme, vic of acme's viewers, and gus of globex.
    """

    driver: ClassVar[type[Driver]]

    @pytest.fixture
    def tenants(self) -> Iterator[TenantTrial]:
        """The fixture that holds a fresh palette and driver for one test."""
        with closing(TenantTrial(self.driver)) as trial:
            for id, tenant in _USERS.items():
                trial.create(id, tenant, f"user-{id}")
            yield trial

    def test_each_agent_runs_under_its_tenant_with_its_context(self, tenants: TenantTrial) -> None:
        for id in (*_USERS, *_USERS):
            tenants.expect_run(id, "whoami")

    def test_a_tenants_tools_are_its_own(self, tenants: TenantTrial) -> None:
        for id, own, other in (("ann", "acme", "globex"), ("gus", "globex", "acme")):
            tenants.expect_run(id, "invoices", tool_of=own)
            tenants.expect_run(id, f"{own}_secret", tool_of=own)
            tenants.expect_refusal(id, f"{other}_secret")

    def test_a_role_holds_beside_an_administrator(self, tenants: TenantTrial) -> None:
        tenants.expect_run("ann", "erase")
        tenants.expect_refusal("vic", "erase")
        tenants.expect_run("vic", "invoices", tool_of="acme")

    def test_a_sub_agent_inherits_tenant_role_and_context(self, tenants: TenantTrial) -> None:
        for id in _USERS:
            tenants.create_sub_agent(f"{id}-helper", id)
            tenants.create_sub_agent(f"{id}-intern", f"{id}-helper")
            for each in (f"{id}-helper", f"{id}-intern"):
                tenants.expect_run(each, "whoami")
                tenants.expect_own_instructions(each)
        tenants.expect_refusal("vic-intern", "erase")
        tenants.expect_refusal("gus-helper", "acme_secret")

    def test_each_agent_has_a_system_prompt_of_its_own(self, tenants: TenantTrial) -> None:
        for id in (*_USERS, *_USERS):
            tenants.expect_own_instructions(id)

    def test_a_system_prompt_names_no_tool_that_a_filter_removes(
        self, tenants: TenantTrial
    ) -> None:
        tenants.filter_out("acme_secret")
        tenants.create("bea", "acme", "user-bea")
        tenants.expect_own_instructions("bea")

    def test_an_id_that_is_used_again_keeps_nothing(self, tenants: TenantTrial) -> None:
        tenants.expect_run("ann", "acme_secret", tool_of="acme")
        tenants.expect_own_instructions("ann")
        tenants.dispose("ann")
        tenants.create("ann", "globex", "another-ann")
        tenants.expect_refusal("ann", "acme_secret")
        tenants.expect_run("ann", "invoices", tool_of="globex")
        tenants.expect_own_instructions("ann")
