"""The order of one turn's calls, and what a cancelled approval leaves in the state."""

import asyncio
import json

import pytest

from palette import Ask, Palette, PaletteConfig, Session
from palette.providers import ApprovalNeeded
from tests.helpers import runtime_with, tool

ANNOTATIONS = {
    "look": {"readOnlyHint": True},
    "plain": None,
    "save": {"readOnlyHint": False},
    "wipe": {"destructiveHint": True},
    "mcp__site__deploy": None,
    "mcp__site__list": {"readOnlyHint": True, "destructiveHint": True},
}


def worker(events, state=None, asks=(), seconds=0.01):
    """A session in a runtime of its own, as another process would have."""

    async def handler(call):
        events.append(f"+{call.name}")
        await asyncio.sleep(seconds)
        events.append(f"-{call.name}")

    runtime = runtime_with(
        *(tool(n, handler=handler, annotations=a) for n, a in ANNOTATIONS.items())
    )
    runtime.guard(lambda call: Ask("Sure?") if call.name in asks else None)
    palette = Palette(runtime, PaletteConfig(keep=["*"]))
    palette.load()
    return Session(palette, runtime.agents.create("agent"), state=json.loads(json.dumps(state)))


def calls(*names):
    return [(name, name, {}) for name in names]


@pytest.mark.parametrize("change", ["save", "wipe", "mcp__site__deploy"])
async def test_a_change_waits_for_the_calls_before_it_and_holds_up_the_later_ones(change):
    await worker(events := []).answer(calls("look", "plain", change, "look"))
    expected = f"+look +plain -look -plain +{change} -{change} +look -look"
    assert events == expected.split()


async def test_an_mcp_tool_that_is_marked_read_only_runs_beside_others():
    await worker(events := []).answer(calls("mcp__site__list", "look"))
    assert events[:2] == ["+mcp__site__list", "+look"]


async def test_the_calls_after_a_change_wait_for_its_approval_and_are_asked_with_it():
    turn, asks = calls("plain", "save", "look", "wipe"), ("save", "wipe")
    session = worker(events := [], asks=asks)
    with pytest.raises(ApprovalNeeded) as pause:
        await session.answer(turn)
    assert [each.name for each in pause.value.pending] == ["save", "wipe"]
    session = worker(events, session.state(), asks)
    with pytest.raises(ApprovalNeeded, match=r"approval: save \(save\)\."):
        await session.answer(turn, {"wipe": True})
    assert events == ["+plain", "-plain"]
    await worker(events, session.state(), asks).answer(turn, {"save": True})
    assert events[2::2] == ["+save", "+look", "+wipe"]


@pytest.mark.parametrize("approvals", [{"plain": True}, None])
async def test_a_cancelled_approved_call_is_unknown_and_never_runs_again(approvals):
    session = worker(events := [], asks=["plain"], seconds=30)
    with pytest.raises(ApprovalNeeded):
        await session.answer(calls("plain"))
    running = asyncio.create_task(session.answer(calls("plain"), {"plain": True}))
    while not events:
        await asyncio.sleep(0)
    while_running = session.state()
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    for state in (while_running, session.state()):
        [result] = await worker(events, state, ["plain"]).answer(calls("plain"), approvals)
        assert "outcome is unknown" in result["text"]
    assert events == ["+plain"]
