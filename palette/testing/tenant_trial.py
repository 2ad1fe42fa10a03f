"""The steps and checks of `TenantSuite`, on a runtime with two tenants and a role."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, NoReturn

import pytest

from palette.manager import TOOL_SEARCH, Palette, PaletteConfig
from palette.runtime import Ask, Tool, ToolCall, ToolRuntime
from palette.testing.assertions import assert_no_leaks, catalog_words, draw_tree
from palette.testing.driver import Driver
from palette.testing.overlap import Overlap, Request
from palette.testing.stepper import Stepper

_TENANTS = ("acme", "globex")
_VIEWERS = "acme-viewers"
"""An agent below acme, with a role that forbids the group `admin`."""
USERS = {"ann": "acme", "vic": _VIEWERS, "gus": "globex"}
_CATALOGS = {
    "acme": {"acme_shop", "acme_secret", "invoices", "admin", "erase"},
    _VIEWERS: {"acme_shop", "acme_secret", "invoices"},
    "globex": {"globex_shop", "globex_secret", "invoices", "admin", "erase"},
}
"""The groups and tools that the catalog names below each of these agents."""


_PARAMETERS = {"type": "object", "properties": {"caller": {"type": "string"}}}
"""Overlapping calls say who makes them, and a host may refuse an argument that is not declared."""


class _Run(NamedTuple):
    """One execution of a tool: the tool's owner, and the caller's tenant and context."""

    tool_of: str | None
    under: str | None
    context: Any
    caller: str | None = None

    def __str__(self) -> str:
        tool = f"the tool of {self.tool_of}" if self.tool_of else "the global tool"
        return f"{tool}, under {self.under or 'no tenant'}, with the context {self.context!r}"


class TenantTrial:
    """One test's runtime and host, with two tenants and a role."""

    def __init__(self, driver: Callable[[Palette], Driver]) -> None:
        self._spent: set[str] = set()
        self._runtime, self._undo = ToolRuntime(spend_approval=self._spend), ExitStack()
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
        self._expect_only(wanted, runs, f"The call of {name} by {id}")

    def expect_refusal(self, id: str, name: str) -> None:
        runs = self._search_and_call(id, name)
        rule = f"{id}, who is under {self._users[id][0]}, may not use {name}"
        if runs:
            self._fail(f"{rule}, but the call ran {runs[0]}.")
        if name in self._stepper.run(self._driver.sees, id):
            self._fail(f"{rule}, but sees it.")

    def expect_nothing_to_run(self, id: str, name: str, why: str) -> None:
        self._runs.clear()
        with suppress(Exception):  # a host may pause or refuse by raising
            self._stepper.run(self._driver.call, id, name, {})
        if self._runs:
            self._fail(f"The call of {name} by {id} ran, though {why}.")

    def expect_approved_run(self, id: str, name: str) -> None:
        self._runs.clear()
        spent_before = len(self._spent)
        self._stepper.run(self._driver.call_and_decide, id, name, {"caller": id}, True)
        wanted = _Run(None, *self._users[id], id)
        self._expect_only(wanted, self._runs, f"The approved call of {name} by {id}")
        if len(self._spent) == spent_before:
            self._fail(
                f"The call of {name} by {id} ran without its request being answered. Resume with "
                "the stored Pending: approved=True also approves what nobody has seen, every time."
            )

    def expect_overlapping_answers(self, name: str, approving: str) -> None:
        """Have all users wait for approval at once, and only one of them approve."""
        if not self._driver.concurrent:
            pytest.skip("The host never serves two agents at once.")

        def call_and_decide(id: str, name: str, arguments: dict[str, Any]) -> object:
            return self._driver.call_and_decide(id, name, arguments, id == approving)

        self._runs.clear()
        requests = [Request(id, name, {"caller": id}) for id in self._users]
        Overlap(call_and_decide, requests).pause_together(self._runtime, self._stepper)
        wanted = _Run(None, *self._users[approving], approving)
        self._expect_only(
            wanted, self._runs, f"All users waited, and only {approving} approved. That"
        )

    def expect_overlapping_runs(self) -> None:
        """Have all users call a tool at once, each with an argument that says who they are."""
        if not self._driver.concurrent:
            pytest.skip("The host never serves two agents at once.")
        self._runs.clear()
        requests = [Request(id, "whoami", {"caller": id}) for id in self._users]
        Overlap(self._driver.call, requests).run(self._runtime, self._stepper)
        for id, user in self._users.items():
            runs, wanted = [run for run in self._runs if run.caller == id], _Run(None, *user, id)
            self._expect_only(wanted, runs, f"The concurrent call by {id}")

    def require_approval(self, name: str) -> None:
        ask = Ask("The suite asks.")
        self._undo.enter_context(self._runtime.guard(lambda c: ask if c.name == name else None))

    def forbid(self, id: str, name: str) -> None:
        self._runtime.restrict(id, deny=[name])

    def expect_own_instructions(self, id: str) -> None:
        text = self._stepper.run(self._driver.instructions, id) or ""
        named = catalog_words(text) & set().union(*_CATALOGS.values())
        wanted = _CATALOGS[self._users[id][0]] - self._filtered
        if named != wanted:
            self._fail(
                f"The system prompt of {id} should name {sorted(wanted)}, but names "
                f"{sorted(named)}. Build the prompt separately for each agent."
            )

    def filter_out(self, name: str) -> None:
        self._filtered.add(name)
        self._undo.enter_context(self._runtime.filter_requests(lambda _, each: each != name))

    def _spend(self, key: str) -> bool:
        is_first_use = key not in self._spent
        self._spent.add(key)
        return is_first_use

    def _expect_only(self, wanted: _Run, runs: list[_Run], call: str) -> None:
        if runs != [wanted]:
            ran = "; and ".join(map(str, runs)) or "nothing"
            self._fail(f"{call} should run {wanted}, but it ran {ran}.")

    def _search_and_call(self, id: str, name: str) -> list[_Run]:
        self._runs.clear()
        self._stepper.run(self._driver.call, id, TOOL_SEARCH, {"names": [name]})
        self._stepper.run(self._driver.call, id, name, {})
        return self._runs.copy()

    def _register(self, name: str, group: str | None, owner: str | None = None) -> None:
        def run(call: ToolCall) -> str:
            lineage = [each.id for each in call.agent.lineage()] if call.agent else []
            under = next((id for id in lineage if id in _CATALOGS), None)
            context = self._driver.context_of(call)
            self._runs.append(_Run(owner, under, context, call.arguments.get("caller")))
            return "done"

        tool = Tool(
            name=name,
            description=f"The {name} tool.",
            parameters=_PARAMETERS,
            handler=run,
            group=group,
        )
        self._runtime.register(tool, scope=owner)

    def _fail(self, problem: str) -> NoReturn:
        __tracebackhide__ = True
        contexts = {id: f"context {context!r}" for id, (_, context) in self._users.items()}
        tree = draw_tree(self._parents, lambda id: contexts.get(id, "made by the suite"))
        raise AssertionError(f"{problem}\n{tree}")
