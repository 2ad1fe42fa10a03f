"""An entry of a deny list forbids the tools that it plainly means, or is logged."""

import pytest

from palette import Palette, Session
from tests.helpers import runtime_with, sees, tool

DROP, FIND, WIKI = "mcp__crm__drop_lead", "mcp__crm__find", "mcp__wiki__drop_lead"
NAMES = {DROP, FIND, WIKI, "refund", "readme"}


@pytest.fixture
def runtime():
    return runtime_with(
        *map(tool, (DROP, FIND, WIKI, "readme")), tool("refund", group="Order Desk")
    )


@pytest.mark.parametrize(
    ("entry", "forbidden"),
    [
        ("crm.drop_lead", {DROP}),
        ("CRM/dropLead", {DROP}),
        ("functions.mcp__crm__drop_lead", {DROP}),
        ("drop-lead", {DROP, WIKI}),
        ("crm", {DROP, FIND}),
        ("mcp__crm", {DROP, FIND}),
        ("crm.*", {DROP, FIND}),
        ("crm.Drop_*", {DROP}),
        ("order desk", {"refund"}),
        ("order_desk.refund", {"refund"}),
        ("other.readme", {"readme"}),
        ("read_*", set()),
        ("shop.drop_lead", set()),
    ],
)
def test_an_entry_forbids_these_tools(runtime, agent, caplog, entry, forbidden):
    runtime.restrict(agent, deny=[entry])
    child = runtime.agents.create("child", agent)
    assert NAMES - set(sees(runtime, child)) == forbidden
    with Palette(runtime) as palette:
        assert set(palette.search(child, names=NAMES).newly_unlocked) == NAMES - forbidden
        assert {name for name in NAMES if child.execute_sync(name).is_error} == forbidden
    assert ("forbids nothing" in caplog.text) == (not forbidden)


def test_an_allow_list_stays_exact_and_says_so_once(runtime, agent, caplog):
    runtime.restrict(agent, allow=["crm.find", "re*"])
    assert not caplog.records
    assert sees(runtime, agent) == sees(runtime, agent) == ["readme", "refund"]
    [record] = caplog.records
    assert "'crm.find' of allow= on agent 'agent'" in record.message


def test_an_entry_for_a_tool_that_comes_before_the_first_request_is_not_logged(
    runtime, agent, caplog
):
    runtime.restrict(agent, deny=["shop.pay", "shop.typo"])
    with Palette(runtime) as palette:
        session = Session(palette, agent)
        runtime.register(tool("pay", group="shop"), scope=agent)
        assert "pay" not in session.instructions
    assert [record.args[0] for record in caplog.records] == ["shop.typo"]
