"""What the model is told when its tools arrive, go or change in mid-conversation."""

import json

import pytest

from palette import Session
from tests.helpers import tool


@pytest.fixture
def ran():
    return []


@pytest.fixture
def define(runtime, ran):
    """Registers `refund`, in place of its earlier definition."""
    handles = []

    def define(unit, **fields):
        while handles:
            handles.pop().dispose()
        if unit:
            refund = tool("refund", f"Pay back, in {unit}.", ran.append, **fields)
            handles.append(runtime.register(refund))

    define("dollars")
    return define


@pytest.fixture
def session(load, agent, define):
    session = Session(load(), agent, fixed=True)
    session.call_sync("tool_search", {"names": ["refund"]})
    return session


def news(session):
    return session.call_sync("read").text.removeprefix("ran read").strip()


def test_a_new_tool_is_announced_once_and_the_prefix_stays(runtime, session):
    prefix = session.instructions, session.schemas()
    runtime.register(tool("mcp__post__track"))
    assert [news(session), news(session)] == [
        "New tools, which you can load: mcp__post__track.",
        "",
    ]
    assert (session.instructions, session.schemas()) == prefix


def test_many_new_tools_take_one_short_line(runtime, session):
    for number in range(500):
        runtime.register(tool(f"report_{number:03}"))
    assert news(session).endswith("report_011 and 488 more.")


def test_a_group_that_is_only_counted_is_announced_by_a_count(runtime, load, agent):
    session = Session(load(max_catalog_bytes=0), agent)
    assert news(session) == ""
    runtime.register(tool("late"))
    assert news(session) == "New tools, which you can load: 1 in other."


def test_a_removed_tool_is_announced(session, define):
    define(None)
    assert [news(session), news(session)] == ["Tools that are gone: refund.", ""]


def test_no_forbidden_tool_is_announced(runtime, agent, session, define):
    runtime.restrict(agent, deny=["secret", "bash", "refund"])
    runtime.register(tool("secret"))
    define(None)
    assert news(session) == ""


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_changed_definition_comes_with_the_next_result(runtime, load, agent, define, is_resumed):
    session = Session(palette := load(), agent, fixed=True)
    session.call_sync("tool_search", {"names": ["refund"]})
    define("cents")
    if is_resumed:
        state = json.loads(json.dumps(session.state()))
        session = Session(palette, runtime.agents.create("later"), fixed=True, state=state)
    assert "in cents" in news(session)
    assert news(session) == ""


@pytest.mark.parametrize(("annotations", "runs"), [(None, 0), ({"readOnlyHint": True}, 1)])
def test_a_call_for_an_old_definition_runs_only_if_it_reads(
    session, define, ran, annotations, runs
):
    define("cents", annotations=annotations)
    assert "in cents" in session.call_sync("tool_call", {"name": "refund"}).text
    assert len(ran) == runs
    assert not session.call_sync("tool_call", {"name": "refund"}).is_error


def test_new_code_under_the_same_definition_is_no_news(session, define):
    define("dollars")
    assert news(session) == ""


def test_an_agent_with_nothing_hidden_is_not_told_that_it_has_more(runtime, load, agent):
    palette = load()
    runtime.restrict(agent, allow=["read", "bash"])
    palette.unlock(agent, ["bash"])
    assert Session(palette, agent).instructions == ""
    runtime.restrict(agent, allow=["read"])
    assert palette.catalog(agent) == ""
