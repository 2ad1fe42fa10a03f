"""The order of one turn's calls, and what answers and interruptions leave in the state."""

import asyncio
import json

import pytest

from palette import Ask, Palette, PaletteConfig, Session
from palette.providers import ApprovalNeeded
from tests.helpers import runtime_with, spend_once, tool

ANNOTATIONS = {
    "look": {"readOnlyHint": True},
    "plain": None,
    "save": {"readOnlyHint": False},
    "wipe": {"destructiveHint": True},
    "mcp__site__deploy": None,
    "mcp__site__list": {"readOnlyHint": True, "destructiveHint": True},
}


STORE = spend_once()


def worker(events, state=None, asks=(), seconds=0.01, store=STORE):
    """A session in a runtime of its own, as another process would have."""

    async def handler(call):
        events.append(f"+{call.name}")
        await asyncio.sleep(seconds)
        events.append(f"-{call.name}")

    runtime = runtime_with(
        *(tool(n, handler=handler, annotations=a) for n, a in ANNOTATIONS.items()),
        spend_approval=store,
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


async def paused(session, turn, approvals=None):
    with pytest.raises(ApprovalNeeded) as pause:
        await session.answer(turn, approvals)
    return pause.value.pending


async def cancelled(events, turn):
    """Returns the state after the turn was cancelled in its first call."""
    session = worker(events, seconds=30)
    running = asyncio.create_task(session.answer(turn))
    while not events:
        await asyncio.sleep(0)
    running.cancel()
    await asyncio.wait([running])
    return session.state()


@pytest.mark.parametrize(("name", "starts"), [("look", 2), ("plain", 1), ("wipe", 1)])
async def test_a_cancelled_call_is_repeated_only_if_it_is_read_only(name, starts):
    state = await cancelled(events := [], calls(name))
    [result] = await worker(events, state).answer(calls(name))
    assert events.count(f"+{name}") == starts
    assert ("outcome is unknown" in result["text"]) == (starts == 1)


async def test_the_changes_after_a_cancelled_one_do_not_start():
    state = await cancelled(events := [], turn := calls("save", "wipe", "look"))
    results = await worker(events, state).answer(turn)
    assert events == ["+save", "+look", "-look"]
    assert "did not run" in results[1]["text"]


@pytest.mark.parametrize("answer", [True, "No."])
async def test_without_a_store_another_runtime_takes_no_answer_and_loses_nothing(answer):
    asking = worker(events := [], asks=["plain"], store=None)
    await paused(asking, turn := calls("plain"))
    other = worker(events, state := asking.state(), ["plain"], store=None)
    with pytest.raises(ValueError, match=r"ToolRuntime\(spend_approval="):
        await other.answer(turn, {"plain": answer})
    assert (events, other.state()) == ([], state)
    await asking.answer(turn, {"plain": True})
    assert events == ["+plain", "-plain"]


@pytest.mark.parametrize(("first", "second"), [(True, "No."), ("No.", True), (False, False)])
async def test_a_request_takes_one_answer_whether_it_approves_or_refuses(first, second):
    await paused(session := worker(events := [], asks=["plain"]), turn := calls("plain"))
    await worker(events, session.state(), ["plain"]).answer(turn, {"plain": first})
    [result] = await worker(events, session.state(), ["plain"]).answer(turn, {"plain": second})
    assert "used already" in result["text"]
    assert events.count("+plain") == (first is True)


async def test_a_refusal_that_the_store_fails_to_take_can_be_given_again():
    def store(key):
        if failures:
            raise failures.pop()
        return True

    failures, session = [OSError()], worker([], asks=["plain"], store=store)
    assert await paused(session, calls("plain")) == await paused(
        session, calls("plain"), {"plain": "No."}
    )
    assert "denied: No." in str(await session.answer(calls("plain"), {"plain": "No."}))


async def test_a_repeated_answer_does_not_reach_the_next_call_with_the_same_id():
    session = worker(events := [], asks=["plain"])
    small, large = ([("call_0", "plain", {"cents": cents})] for cents in (5, 500_000))
    assert [each.id for each in await paused(session, small)] == ["call_0"]
    await session.answer(small, {"call_0": True})
    [again] = await paused(session := worker(events, session.state(), ["plain"]), large)
    assert await paused(session, large, {"call_0": True}) == [again]
    assert events.count("+plain") == 1
    [result] = await session.answer(large, {again.id: True})
    assert (result["id"], events.count("+plain")) == ("call_0", 2)


async def test_single_calls_with_one_id_get_requests_with_two():
    session = worker(events := [], asks=["plain"])
    first, second = [(await session.call("plain", id="call_0")).pending for _ in range(2)]
    assert (first.id, second.id[:7]) == ("call_0", "call_0-")
    assert not (await session.call("plain", id=second.id, approved=second)).is_error
    assert events == ["+plain", "-plain"]
