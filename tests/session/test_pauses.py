"""A sub-agent's pause passes up through sessions and the providers' classes."""

import json
from uuid import uuid4

import pytest

from palette import Pause, Pending, Session
from palette.providers import ApprovalNeeded
from tests.delegation import worker
from tests.helpers import python, spend_once, tool

MANAGER = [("1", "delegate", {"to": "manager"})]
NOTES = ["note by ann", "note by bob"]


def session_in(palette, state=None, **agent):
    agent = palette.runtime.agents.create(uuid4().hex, **agent)
    return Session(palette, agent, state=json.loads(json.dumps(state, sort_keys=True)))


async def paused(answering):
    with pytest.raises(ApprovalNeeded) as pause:
        await answering
    return pause.value.pending


@pytest.mark.parametrize("tenant", [None, "acme"])
async def test_the_handler_resumes_once_every_request_is_answered(tenant):
    ran, store = [], spend_once()
    session = session_in(worker(ran, store), tenant=tenant)
    ann, bob = await paused(session.answer(MANAGER))
    assert (ann.name, ann.arguments, ann.reason) == ("refund", {"by": "ann"}, "Run refund?")
    session = session_in(worker(ran, store), session.state(), tenant=tenant)
    assert await paused(session.answer(MANAGER, {bob.id: "Too much."})) == [ann]
    assert sorted(ran) == NOTES
    session = session_in(worker(ran, store), session.state(), tenant=tenant)
    [result] = await session.answer(MANAGER, {ann.id: True})
    assert ran[2:] == ["refund by ann"]
    assert "denied: Too much." in result["text"]
    assert "turn" not in session.state()


@pytest.mark.parametrize("place", [{"tenant": "globex"}, {"parent": "globex"}])
async def test_a_paused_tree_is_refused_under_another_tenant(place):
    await paused((session := session_in(palette := worker([]))).answer(MANAGER))
    palette.runtime.agents.create("globex")
    with pytest.raises(ValueError, match="another tenant"):
        session_in(palette, session.state(), **place)


async def test_a_request_that_was_passed_up_approves_no_call_by_itself():
    session = session_in(worker(ran := []))
    [pending] = await paused(session.answer([("1", "delegate", {"to": "ann"})]))
    assert (await session.call("refund", pending.arguments, approved=pending)).pending
    assert ran == ["note by ann"]


async def test_one_handler_can_wait_for_sub_agents_whose_requests_share_an_id():
    palette = worker(ran := [])

    async def both(call):
        states, approvals = call.resumed or ([None, None], None)
        sessions = [session_in(palette, state, parent=call.agent) for state in states]
        waiting = []
        for session, by in zip(sessions, ("ann", "bob"), strict=True):
            try:
                await session.answer([("call_0", "refund", {"by": by})], approvals)
            except ApprovalNeeded as error:
                waiting += error.pending
        if waiting:
            raise Pause(waiting, [session.state() for session in sessions])

    palette.runtime.register(tool("both", handler=both))
    session, turn = session_in(palette), [("1", "both", {})]
    ann, bob = await paused(session.answer(turn))
    await session.answer(turn, {ann.id: False, bob.id: True})
    assert ran == ["refund by bob"]


async def test_a_wrapper_that_retries_does_not_start_a_paused_handler_again():
    async def retry(call, proceed):
        result = await proceed(call)
        return await proceed(call) if result.is_error else result

    (palette := worker(ran := [])).runtime.around(retry)
    await paused(session_in(palette).answer(MANAGER))
    assert sorted(ran) == NOTES


async def test_a_single_call_cannot_wait_and_says_so(caplog):
    result = await session_in(worker([])).call("delegate", {"to": "ann"})
    assert (result.error_code, result.pending) == ("denied", None)
    assert "Session.answer" in caplog.text


@pytest.mark.parametrize("count", [0, 2])
def test_a_pause_needs_requests_that_can_be_told_apart(count):
    with pytest.raises(ValueError, match="Pause"):
        Pause([Pending(id="1", name="refund", arguments={}, reason="")] * count)


RESUME = """
import asyncio, json, sys
from palette import Session
from tests.delegation import worker
from tests.helpers import spend_once
state, turn, approvals = json.load(sys.stdin)
palette = worker(ran := [], spend_once())
session = Session(palette, palette.runtime.agents.create("new"), state=state)
asyncio.run(session.answer(turn, approvals))
print(ran)
"""


@pytest.mark.slow
async def test_a_new_process_takes_the_answers():
    ann, bob = await paused((session := session_in(worker([]))).answer(MANAGER))
    given = json.dumps([session.state(), MANAGER, {ann.id: False, bob.id: True}])
    run = python("-c", RESUME, input=given)
    assert run.stdout == "['refund by bob']\n", run.stderr
