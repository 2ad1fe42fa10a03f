"""The adapter kit on its own, without a framework."""

import asyncio

import pytest

from palette import Ask, ToolResult, ToolSchema
from palette.hosts import Adapter, Native, Run
from tests.helpers import schema, tool

DOUBLE = ToolSchema(name="double", description="Multiply by two.", parameters={"type": "object"})


def request(run, others=(), dropped=()):
    """Take one step up to the model, and return the names that it is shown."""
    step = run.step(others=others)
    held = {each.name: each for each in (DOUBLE, *step.schemas())}
    held = {name: each for name, each in held.items() if name not in dropped}
    return [each.name for each in step.declare(held, lambda schema: schema)]


@pytest.fixture
def start(load):
    palette = load()

    def start(*records, **settings):
        run = Run(Adapter(palette, **settings), tools=[DOUBLE], records=records)
        request(run)
        return run

    return start


@pytest.fixture
def paid(runtime):
    paid = []
    runtime.register(tool("read", handler=paid.append), scope=runtime.agents.create("bank"))
    runtime.guard(lambda call: Ask("Sure?") if call.name == "read" else None)
    return paid


@pytest.mark.parametrize("name", ["double", "bash"])
async def test_a_hidden_tools_call_reaches_the_framework_only_after_a_search(start, name):
    run = start()
    guess = run.current_step.real_call(name, {})
    assert guess.name == "tool_call"
    assert "not loaded" in (await run.call(guess.name, guess.arguments, "1")).text
    await run.call("tool_search", {"names": [name]}, "2")
    assert request(run) == ["read", "tool_search", "tool_call"]
    assert run.current_step.real_call(name, {}).name == name


async def test_a_filtered_tool_is_neither_named_nor_found(load):
    run = Run(Adapter(load()), tools=[DOUBLE])
    request(run, dropped=["bash", "double"])
    found = await run.call("tool_search", {"query": "shell multiply"}, "1")
    assert not any(name in run.session.instructions + found.text for name in ("bash", "double"))


async def test_a_framework_tools_arguments_and_value_pass_unchanged(runtime, start):
    run, arguments, value = start(), {"number": 21}, object()

    async def double(given):
        assert given is arguments
        return value

    await run.call("tool_search", {"names": ["double"]}, "1")
    assert await run.call("double", arguments, "2", double) == Native(value)
    with runtime.around(lambda call, proceed: redact(proceed(call))):
        assert (await run.call("double", arguments, "3", double)).text == "***"
    assert (await run.agent.execute("double")).error_code == "failed"


async def redact(result):
    await result
    return ToolResult(text="***")


async def test_an_approval_survives_the_record_and_runs_its_call_once(start, paid):
    first = start(parent="bank")
    assert (await first.call("read", {}, "1")).pending
    for _ in range(2):
        resumed = start(first.record(), parent="bank")
        assert resumed.approvals.answer("1", True)
        await resumed.call("read", {}, "1")
    assert len(paid) == 1


@pytest.mark.parametrize("version", [1, 2, 3])
async def test_an_approval_of_what_was_never_shown_asks_again(start, paid, version):
    run = start({"version": version, "revision": 1, "unlocked": []}, parent="bank")
    assert not run.approvals.answer("never-asked", True)
    assert (await run.call("read", {}, "never-asked")).pending
    assert paid == []


async def test_an_unanswered_approval_ends_with_its_turn(start, paid):
    run = start(parent="bank")
    await run.call("read", {}, "call_0")
    request(run)
    assert not run.approvals.answer("call_0", True)


async def test_an_approval_does_not_hold_for_another_tenants_run(start, paid):
    first = start(parent="bank", tenant="acme")
    await first.call("read", {}, "1")
    other = start(first.record(), parent="bank", tenant=lambda context: "globex")
    other.approvals.answer("1", True)
    assert (await other.call("read", {}, "1")).pending
    assert paid == []


async def test_the_record_of_a_cancelled_approved_call_says_that_it_started(runtime, start):
    entered = asyncio.Event()

    async def hang(call):
        entered.set()
        await asyncio.Event().wait()

    runtime.register(tool("read", handler=hang), scope=runtime.agents.create("bank"))
    runtime.guard(lambda call: Ask("Sure?"))
    run = start(parent="bank")
    await run.call("read", {}, "1")
    run.approvals.answer("1", True)
    running = asyncio.create_task(run.call("read", {}, "1"))
    await entered.wait()
    running.cancel()
    resumed = start(run.record(), parent="bank")
    resumed.approvals.answer("1", True)
    assert "outcome is unknown" in (await resumed.call("read", {}, "1")).text


def test_a_run_that_outlives_its_caller_keeps_the_parent_tenant_and_context(runtime, load):
    palette, bank = load(), runtime.agents.create("bank")
    caller = Run(Adapter(palette, parent=bank, tenant="acme"), context="alice")
    with caller.enter():
        caller.close()
        late = Run(Adapter(palette)).agent
        assert (late.parent, late.tenant, late.context) == (bank, "acme", "alice")
        with pytest.raises(ValueError, match="belongs to 'acme'"):
            Run(Adapter(palette, tenant="globex"))


@pytest.mark.parametrize(
    "rule",
    [
        lambda runtime, agent: runtime.restrict(agent, deny=["bash"]),
        lambda runtime, agent: runtime.guard(lambda call: "no", agent),
        lambda runtime, agent: runtime.around(lambda call, proceed: proceed(call), agent),
        lambda runtime, agent: runtime.register(tool("bash"), scope=agent),
    ],
)
def test_a_run_cannot_escape_the_rules_of_a_caller_that_has_ended(runtime, load, rule):
    caller = Run(adapter := Adapter(load()))
    rule(runtime, caller.agent)
    with caller.enter():
        caller.close()
        with pytest.raises(ValueError, match="would escape its rules"):
            Run(adapter)


def test_a_guarded_framework_tool_gets_the_arguments_that_its_guard_checks(runtime, load):
    pay = ToolSchema(name="pay", description="", parameters=schema(cents={"type": "integer"}))
    runtime.guard(lambda call: None)
    with Run(Adapter(load(keep=["pay"])), tools=[pay]) as run:
        assert run.step().real_call("pay", {"cents": "5"}).arguments == {"cents": 5}
