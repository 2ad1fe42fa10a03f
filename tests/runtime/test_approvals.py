"""A yes holds for what was shown, once, and under its own tenant."""

import asyncio

import pytest

from palette import Ask, Pending
from tests.helpers import tool


@pytest.fixture
def paid(runtime):
    paid = []
    runtime.register(tool("pay", handler=lambda call: paid.append(call.arguments)))
    return paid


@pytest.fixture
def questions(runtime):
    questions = {"Pay 50?": True, "Pay 5": False, "It is late.": True}
    for text in questions:
        runtime.guard(lambda call, text=text: Ask(text) if questions[text] else None)
    return questions


@pytest.mark.parametrize("kept", [None, {"id", "name", "arguments", "reason"}])
async def test_a_pending_is_spent_once_also_when_it_was_stored(agent, paid, questions, kept):
    for _ in range(2):  # the same id and arguments, asked anew
        stored = (await agent.execute("pay", id="c1")).pending.model_dump_json(include=kept)
        copies = [Pending.model_validate_json(stored) for _ in range(5)]
        results = await asyncio.gather(*(agent.execute("pay", approved=each) for each in copies))
        assert [result.pending for result in results] == [None] * 5
    assert len(paid) == 2


async def test_a_guard_that_trusts_approved_is_not_passed_twice(runtime, agent, paid):
    runtime.guard(lambda call: None if call.approved else Ask("Sure?"))
    pending = (await agent.execute("pay")).pending
    for _ in range(2):
        await agent.execute("pay", approved=pending)
    assert len(paid) == 1


async def test_a_wrappers_retry_is_the_same_use(runtime, agent, paid, questions):
    async def twice(call, proceed):
        await proceed(call)
        return await proceed(call)

    pending = (await agent.execute("pay")).pending
    runtime.around(twice)
    assert not (await agent.execute("pay", approved=pending)).is_error


async def test_a_new_question_asks_again_and_a_dropped_one_does_not(agent, paid, questions):
    first = (await agent.execute("pay")).pending
    questions["Pay 5"] = True
    second = (await agent.execute("pay", approved=first)).pending
    assert second.questions == [*questions] and not paid
    questions["It is late."] = False
    await agent.execute("pay", approved=second)
    assert paid


async def test_a_yes_to_one_is_none_to_true(agent, paid, questions):
    pending = (await agent.execute("pay", {"all": 1})).pending
    assert (await agent.execute("pay", {"all": True}, approved=pending)).pending and not paid


async def test_a_yes_does_not_cross_to_another_tenant(runtime, paid, questions):
    acme, globex = runtime.agents.create("acme"), runtime.agents.create("globex")
    for tenant in (acme, globex):
        runtime.register(tool("report"), scope=tenant)
    pending = (await runtime.agents.create("ann", acme).execute("pay")).pending
    assert (await runtime.agents.create("bob", globex).execute("pay", approved=pending)).pending
    assert not paid
    await runtime.agents.create("ann again", acme).execute("pay", approved=pending)
    assert paid
