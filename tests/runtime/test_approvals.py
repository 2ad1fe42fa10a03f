"""An approval is valid once, for the call that was shown, and under the same tenant."""

import asyncio

import pytest

from palette import Ask, Pending, ToolRuntime
from tests.helpers import runtime_with, spend_once, tool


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


async def test_an_approval_is_spent_once_even_after_being_stored(agent, paid, questions):
    for _ in range(2):  # the same id and arguments, asked anew
        stored = (await agent.execute("pay", id="c1")).pending.model_dump_json()
        copies = [Pending.model_validate_json(stored) for _ in range(5)]
        results = await asyncio.gather(*(agent.execute("pay", approved=each) for each in copies))
        assert [result.pending for result in results] == [None] * 5
    assert len(paid) == 2


async def test_a_spent_approval_is_refused_even_if_the_guard_no_longer_asks(runtime, agent, paid):
    runtime.guard(lambda call: None if call.approved else Ask("Sure?"))
    pending = (await agent.execute("pay")).pending
    for _ in range(2):
        await agent.execute("pay", approved=pending)
    assert len(paid) == 1


async def test_a_retry_by_a_wrapper_counts_as_the_same_use_of_an_approval(
    runtime, agent, paid, questions
):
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
    assert second.reason == " ".join(questions) and not paid
    questions["It is late."] = False
    await agent.execute("pay", approved=second)
    assert paid


async def test_an_approval_of_1_does_not_hold_for_true(agent, paid, questions):
    pending = (await agent.execute("pay", {"all": 1})).pending
    assert (await agent.execute("pay", {"all": True}, approved=pending)).pending and not paid


async def test_an_approval_does_not_cross_to_another_tenant(runtime, paid, questions):
    acme, globex = runtime.agents.create("acme"), runtime.agents.create("globex")
    for tenant in (acme, globex):
        runtime.register(tool("report"), scope=tenant)
    pending = (await runtime.agents.create("ann", acme).execute("pay")).pending
    assert (await runtime.agents.create("bob", globex).execute("pay", approved=pending)).pending
    assert not paid
    await runtime.agents.create("ann again", acme).execute("pay", approved=pending)
    assert paid


@pytest.mark.parametrize(
    "change",
    [
        {"id": "another"},
        {"name": "wipe"},
        {"arguments": {"cents": 6}},
        {"reason": "Another question?"},
        {"token": ""},
        {"token": "1.damaged"},
    ],
    ids=lambda change: next(iter(change)),
)
async def test_an_approval_that_differs_in_any_field_asks_again(agent, paid, questions, change):
    pending = (await agent.execute("pay", {"cents": 5}, id="c1")).pending
    other = pending.model_copy(update=change)
    assert (await agent.execute("pay", {"cents": 5}, id="c1", approved=other)).pending
    assert paid == []


@pytest.mark.parametrize(
    ("asked", "other"),
    [({"tenant": "acme"}, {"tenant": "globex"}), ({"parent": "acme"}, {"parent": "globex"})],
)
async def test_tenants_that_own_no_tools_are_kept_apart(
    runtime, paid, questions, asked, other, caplog
):
    create = runtime.agents.create
    create("acme"), create("globex")
    pending = (await create("first", **asked).execute("pay")).pending
    assert (await create("second", **other).execute("pay", approved=pending)).pending
    assert "tenant=" in caplog.text
    await create("third", **asked).execute("pay", approved=pending)
    assert len(paid) == 1


async def test_an_agent_that_owns_the_scoped_tool_is_itself_the_tenant(runtime, questions):
    acme, globex = runtime.agents.create("acme"), runtime.agents.create("globex")
    for tenant in (acme, globex):
        runtime.register(tool("pay"), scope=tenant)
    assert (await globex.execute("pay", approved=(await acme.execute("pay")).pending)).pending


def worker(paid, spend):
    runtime = ToolRuntime(spend_approval=spend)
    runtime.register(tool("pay", handler=paid.append))
    runtime.guard(lambda call: Ask("Pay it?"))
    return runtime


@pytest.mark.parametrize("is_async", [False, True])
async def test_workers_with_one_store_spend_an_approval_once(is_async):
    paid, keys = [], []

    def spend(key):
        keys.append(key)
        return keys.count(key) == 1

    async def spend_later(key):
        return spend(key)

    workers = [worker(paid, spend_later if is_async else spend) for _ in range(3)]
    pending = (await workers[0].execute("pay")).pending
    results = [await each.execute("pay", approved=pending) for each in workers]
    assert len(paid) == 1
    assert ["used already" in result.text for result in results] == [False, True, True]


async def test_a_store_that_fails_runs_nothing_and_keeps_the_approval():
    paid, answers = [], [ConnectionError("password=hunter2"), True]

    def spend(key):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    runtime = worker(paid, spend)
    pending = (await runtime.execute("pay")).pending
    refused = await runtime.execute("pay", approved=pending)
    assert (refused.error_code, paid, "hunter2" in refused.text) == ("denied", [], False)
    assert not (await runtime.execute("pay", approved=pending)).is_error


async def test_without_a_store_only_the_runtime_that_asked_takes_the_approval():
    asking, other = worker([], None), worker([], None)
    pending = (await asking.execute("pay")).pending
    refused = await other.execute("pay", approved=pending)
    assert (refused.error_code, refused.pending) == ("denied", None)
    assert "ToolRuntime(spend_approval=" in refused.text
    assert not (await asking.execute("pay", approved=pending)).is_error


def test_a_store_that_returns_nothing_is_reported_as_such(caplog):
    runtime = worker(paid := [], lambda key: None)
    result = runtime.execute_sync("pay", approved=runtime.execute_sync("pay").pending)
    assert "could not be recorded" in result.text
    assert "must return True" in caplog.text
    assert not paid


async def test_the_requests_of_two_tenants_differ_and_need_their_tokens(runtime, paid, questions):
    acme, globex = (runtime.agents.create(name, tenant=name) for name in ("acme", "globex"))
    asked = [(await each.execute("pay", id="call_0")).pending for each in (acme, globex)]
    assert asked[0] != asked[1]
    stripped = Pending(**asked[0].model_dump(exclude={"token"}))
    for agent in (acme, globex):
        assert (await agent.execute("pay", approved=stripped)).pending
    assert not paid


async def test_a_tenant_is_not_confused_with_an_agent_of_the_same_id(runtime, paid, questions):
    customer = runtime.agents.create("customer", tenant="support")
    staff = runtime.agents.create("staff", runtime.agents.create("support"))
    assert (await staff.execute("pay", approved=(await customer.execute("pay")).pending)).pending


@pytest.mark.parametrize(
    ("case", "before", "after"),
    [
        ("same", True, True),
        ("other call", False, False),
        ("used", False, False),
        ("new question", True, False),
    ],
)
async def test_wrappers_and_signals_report_approved_truthfully(
    runtime, agent, paid, questions, case, before, after
):
    pending, seen = (await agent.execute("pay", {"cents": 5})).pending, []
    if case == "used":
        await agent.execute("pay", {"cents": 5}, approved=pending)
    questions["Pay 5"] = case == "new question"

    async def wrapper(call, proceed):
        seen.append(call.approved)
        result = await proceed(call)
        seen.append(call.approved)
        return result

    runtime.around(wrapper)
    runtime.signals.tool_called.connect(lambda _, call, result: seen.append(call.approved))
    await agent.execute("pay", {"cents": 500 if case == "other call" else 5}, approved=pending)
    assert seen == [before, after, after]


async def test_an_approved_tool_that_its_framework_pauses_can_go_on():
    class Interrupt(Exception):
        pass

    def pay(call):
        if not attempts:
            attempts.append(call)
            raise Interrupt

    attempts, runtime = [], runtime_with(tool("pay", handler=pay), spend_approval=spend_once())
    runtime.guard(lambda call: Ask("Pay it?"))
    runtime.pause_on(Interrupt)
    pending = (await runtime.execute("pay")).pending
    results = [await runtime.execute("pay", approved=pending) for _ in range(3)]
    assert [result.error_code for result in results] == ["failed", None, "denied"]
