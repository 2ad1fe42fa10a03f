"""Whatever happens to a tree of sub-agents, a call runs at most once, and only if approved."""

import asyncio
import json
from contextlib import suppress
from uuid import uuid4

from hypothesis import given, settings
from hypothesis import strategies as st

from palette import Session
from palette.providers import ApprovalNeeded
from tests.delegation import worker
from tests.helpers import spend_once

TURN = [
    ("call_0", "delegate", {"to": "manager"}),
    ("call_0", "refund", {"by": "lead"}),
    ("call_1", "delegate", {"to": "twice"}),
]

EVENTS = st.fixed_dictionaries(
    {
        "restart": st.booleans(),
        "age": st.sampled_from([0, 0, 0, 1, 2, 5]),  # how many later states have been lost
        "answers": st.lists(st.sampled_from([True, True, True, "No.", None]), min_size=5),
        "repeats_answers": st.booleans(),
        "cancel_at": st.none() | st.integers(1, 6),  # the call whose start cancels the request
    }
)


class Service:
    def __init__(self, asks, store):
        self.asks, self.store = asks, store
        self.ran, self.states, self.answers, self.waiting = [], [], {}, {}
        self.approved = set()
        """What a person has seen and approved."""
        self.reported = []
        self.restart()

    def restart(self):
        self.palette = worker(self.ran, self.store, self.asks)
        self.palette.runtime.around(self.observe)
        self.palette.runtime.signals.tool_called.connect(self.report)

    async def observe(self, call, proceed):
        result = await proceed(call)
        self.report(None, call, result)
        self.countdown -= 1
        if self.countdown == 0:
            self.request.cancel()
            await asyncio.sleep(1)
        return result

    def report(self, _, call, result):
        self.reported.append((call.name, str(call.arguments), call.approved, result.is_error))

    async def post(self, at=None, answers=(), repeats_answers=False, cancel_at=None):
        state = None if at is None else json.loads(self.states[at])
        shown = self.waiting.get(at, [])
        given = [*zip(shown, answers, strict=False)]
        new = {each.id: answer for each, answer in given if answer}
        self.approved |= {(p.name, str(p.arguments)) for p, answer in given if answer is True}
        answers = (self.answers if repeats_answers else {}) | new
        self.answers |= new
        with self.palette.runtime.agents.create(uuid4().hex) as agent:
            session, self.countdown = Session(self.palette, agent, state=state), cancel_at or -1
            self.request = asyncio.create_task(session.answer(TURN, answers))
            with suppress(asyncio.CancelledError):
                try:
                    await self.request
                except ApprovalNeeded as pause:
                    self.waiting[len(self.states)] = pause.pending
                except ValueError as error:
                    assert self.store is None
                    assert "spend_approval" in str(error)
                    return
            if "turn" in session.state():
                self.states.append(json.dumps(session.state()))


def check(service):
    assert len(service.ran) == len(set(service.ran))
    for each in service.ran:
        name, by = each.split(" by ")
        assert name == "note" or (name, str({"by": by})) in service.approved
    for name, arguments, is_approved, is_error in service.reported:
        assert not is_approved or (name, arguments) in service.approved
        assert is_approved or is_error or name not in service.asks


@settings(max_examples=80)
@given(
    asks=st.sampled_from([("refund",), ("refund", "delegate")]),
    has_store=st.booleans(),
    events=st.lists(EVENTS, min_size=4, max_size=12),
)
async def test_no_call_runs_twice_or_without_its_own_approval(asks, has_store, events):
    service = Service(asks, spend_once() if has_store else None)
    await service.post()
    for event in map(dict, events):
        if event.pop("restart"):
            service.restart()
        await service.post(max(len(service.states) - 1 - event.pop("age"), 0), **event)
        check(service)
