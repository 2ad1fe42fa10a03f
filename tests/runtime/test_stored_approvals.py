"""Approvals that a host has stored only in part, or spends wrongly."""

import pytest

from palette import Ask, Pending, ToolRuntime
from tests.helpers import tool


def shop(paid, **options):
    runtime = ToolRuntime(**options)
    runtime.register(tool("refund", handler=paid.append))
    runtime.guard(lambda call: Ask("Pay it?"))
    return [runtime.agents.create(name, tenant=name) for name in ("acme", "globex")]


@pytest.mark.parametrize("dropped", [{"nonce"}, {"tenant"}, {"nonce", "tenant", "questions"}])
def test_an_approval_that_lacks_fields_still_pays_once_and_for_its_tenant(dropped):
    acme, globex = shop(paid := [])
    whole = acme.execute_sync("refund", {}).pending
    partial = Pending.model_validate(whole.model_dump(exclude=dropped))
    for approval in (partial, whole):
        acme.execute_sync("refund", {}, approved=approval)
    other = acme.execute_sync("refund", {}).pending.model_dump(exclude=dropped | {"tenant"})
    globex.execute_sync("refund", {}, approved=Pending.model_validate(other))
    assert [call.agent for call in paid] == [acme]


def test_a_store_that_returns_nothing_is_reported_as_such(caplog):
    acme, _ = shop(paid := [], spend_approval=lambda key: None)
    result = acme.execute_sync("refund", {}, approved=acme.execute_sync("refund", {}).pending)
    assert "could not be recorded" in result.text and "must return True" in caplog.text
    assert not paid
