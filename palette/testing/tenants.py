"""The tests that every host with tenants should pass."""

from collections.abc import Iterator
from contextlib import closing
from typing import ClassVar

import pytest

from palette.testing.driver import Driver
from palette.testing.tenant_trial import USERS, TenantTrial


class TenantSuite:
    """Subclass it as `Test...`, and set `driver` to your `Driver` class.

    The driver's `create` must also take `tenant=` and `context=`, and it needs `instructions`. Each
    test starts with three users: ann in the tenant acme, vic in acme with a viewer's role, and gus
    in the tenant globex.
    """

    driver: ClassVar[type[Driver]]

    @pytest.fixture
    def tenants(self) -> Iterator[TenantTrial]:
        """The fixture that holds a fresh palette and driver for one test."""
        with closing(TenantTrial(self.driver)) as trial:
            for id, tenant in USERS.items():
                trial.create(id, tenant, f"user-{id}")
            yield trial

    def test_each_agent_runs_under_its_tenant_with_its_context(self, tenants: TenantTrial) -> None:
        for id in (*USERS, *USERS):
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
        for id in USERS:
            tenants.create_sub_agent(f"{id}-helper", id)
            tenants.create_sub_agent(f"{id}-intern", f"{id}-helper")
            for each in (f"{id}-helper", f"{id}-intern"):
                tenants.expect_run(each, "whoami")
                tenants.expect_own_instructions(each)
        tenants.expect_refusal("vic-intern", "erase")
        tenants.expect_refusal("gus-helper", "acme_secret")

    def test_each_agent_has_a_system_prompt_of_its_own(self, tenants: TenantTrial) -> None:
        for id in (*USERS, *USERS):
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

    def test_requests_at_the_same_time_keep_their_tenants(self, tenants: TenantTrial) -> None:
        tenants.expect_overlapping_runs()
        for id in USERS:
            tenants.expect_run(id, "whoami")
            tenants.expect_own_instructions(id)

    def test_users_of_one_tenant_keep_their_contexts(self, tenants: TenantTrial) -> None:
        tenants.create("bea", "acme", "user-bea")
        for id in ("ann", "bea", "ann"):
            tenants.expect_run(id, "invoices", tool_of="acme")

    def test_an_unlock_reaches_no_other_user(self, tenants: TenantTrial) -> None:
        tenants.create("bea", "acme", "user-bea")
        tenants.expect_run("ann", "erase")
        for id in ("bea", "gus"):
            tenants.expect_nothing_to_run(id, "erase", "only ann has searched for it")

    def test_a_role_that_is_narrowed_holds_at_once(self, tenants: TenantTrial) -> None:
        tenants.expect_run("ann", "erase")
        tenants.forbid("acme", "erase")
        tenants.expect_nothing_to_run("ann", "erase", "acme may no longer use it")
        tenants.expect_run("gus", "erase")

    def test_a_call_runs_only_with_its_own_users_approval(self, tenants: TenantTrial) -> None:
        tenants.require_approval("whoami")
        if self.driver.call_and_decide is not Driver.call_and_decide:
            tenants.expect_approved_run("ann", "whoami")
        for id in ("vic", "gus"):
            tenants.expect_nothing_to_run(id, "whoami", f"nobody has approved it for {id}")

    def test_an_answer_passes_by_other_users_who_wait(self, tenants: TenantTrial) -> None:
        self._needs_answers()
        tenants.require_approval("whoami")
        for id in ("vic", "gus"):
            tenants.expect_nothing_to_run(id, "whoami", f"nobody has approved it for {id}")
        tenants.expect_approved_run("ann", "whoami")

    @pytest.mark.parametrize("approving", USERS)
    def test_answers_at_the_same_time_reach_their_own_users(
        self, tenants: TenantTrial, approving: str
    ) -> None:
        self._needs_answers()
        tenants.require_approval("whoami")
        tenants.expect_overlapping_answers("whoami", approving)

    def _needs_answers(self) -> None:
        if self.driver.call_and_decide is Driver.call_and_decide:
            pytest.skip("The driver has no call_and_decide.")
