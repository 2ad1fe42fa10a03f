"""Which tenant an agent belongs to, and that no tenant can use up what the others need."""

import asyncio
import threading
import time

import blinker
import pytest

from palette import Access
from palette.runtime import handler_threads
from tests.helpers import tool


def test_a_tenant_is_inherited_and_cannot_be_changed_below(runtime):
    child = runtime.agents.create("child", runtime.agents.create("root", tenant="acme"))
    assert (child.tenant, child.tenant_key) == ("acme", ("acme",))
    assert runtime.agents.create("same", child, tenant="acme").tenant == "acme"
    with pytest.raises(ValueError, match="belongs to 'acme'"):
        runtime.agents.create("other", child, tenant="globex")
    assert "other" not in runtime.agents


@pytest.mark.parametrize("tenant", ["", 7, "x" * 257])
def test_a_tenant_is_a_short_text(runtime, tenant):
    with pytest.raises(ValueError, match="tenant="):
        runtime.agents.create("agent", tenant=tenant)


def test_without_a_tenant_the_key_is_the_ancestors_except_runs(runtime):
    role = runtime.agents.create("viewers", runtime.agents.create("acme"))
    below_run = runtime.agents.create("helper", runtime.agents.create("run", role, is_run=True))
    assert (below_run.tenant, below_run.tenant_key) == (None, (None, "acme", "viewers"))


def test_a_tenants_name_is_never_taken_for_an_agents_id(runtime):
    below = runtime.agents.create("chat", runtime.agents.create("42"))
    assert below.tenant_key != runtime.agents.create("customer", tenant="42").tenant_key


def test_a_hosts_signal_can_name_the_tenant(runtime):
    created, disposed = blinker.Signal(), blinker.Signal()
    with runtime.agents.follow(created, disposed):
        created.send(agent_id="chat", tenant="acme")
        with pytest.raises(ValueError, match="another tenant"):
            created.send(agent_id="chat", tenant="globex")
    assert runtime.agents.get("chat").tenant == "acme"


def test_a_bindings_access_takes_its_role_into_account(runtime, family):
    parent, child, _ = family
    runtime.register(tool("drop", group="admin"), scope=child)
    runtime.restrict(parent, deny=lambda tool: tool.group == "admin")
    [binding] = runtime.restrictions(child)
    assert (binding.access("drop"), binding.access("read")) == (Access.EXCLUDED, Access.DECLARED)


@pytest.fixture
def gate():
    yield (gate := threading.Event())
    gate.set()


@pytest.fixture
def entered(runtime, gate):
    """The calls of `fetch` that have started. One with arguments waits for the gate."""
    entered = []

    def fetch(call):
        entered.append(call)
        return gate.wait(30) if call.arguments else "fast"

    runtime.register(tool("fetch", handler=fetch))
    return entered


async def start(agent, count, entered, running):
    calls = [asyncio.create_task(agent.execute("fetch", {"slow": 1})) for _ in range(count)]
    while len(entered) < running:
        await asyncio.sleep(0.005)
    await asyncio.sleep(0.02)
    return calls


async def cancel(calls):
    for call in calls:
        call.cancel()
    await asyncio.gather(*calls, return_exceptions=True)


async def test_recently_cancelled_calls_do_not_count_as_stuck(agent, entered):
    await cancel(await start(agent, 40, entered, running=40))
    assert (await agent.execute("fetch")).text == "fast"


async def test_stuck_calls_do_not_affect_other_tenants(runtime, entered, monkeypatch):
    monkeypatch.setattr(handler_threads, "GRACE_SECONDS", 0)
    acme, globex = (runtime.agents.create(name, tenant=name) for name in ("acme", "globex"))
    await cancel(await start(acme, 32, entered, running=32))
    assert "stuck" in (await acme.execute("fetch")).text
    assert (await globex.execute("fetch")).text == "fast"


async def test_calls_beyond_a_tenants_threads_wait_without_polling(
    runtime, entered, gate, monkeypatch
):
    monkeypatch.setattr(handler_threads, "MAX_THREADS_PER_TENANT", 3)
    acme, globex = (runtime.agents.create(name, tenant=name) for name in ("acme", "globex"))
    calls = await start(acme, 20, entered, running=3)
    timers = [each.when() - time.monotonic() for each in asyncio.get_running_loop()._scheduled]  # noqa: SLF001
    assert (len(entered), min(timers) > 10) == (3, True)
    assert (await globex.execute("fetch")).text == "fast"
    await cancel(calls[3:6])
    gate.set()
    assert [result.value for result in await asyncio.gather(*calls[6:])] == [True] * 14


async def test_nested_calls_obey_the_limit_and_do_not_deadlock(runtime, agent, monkeypatch):
    monkeypatch.setattr(handler_threads, "MAX_THREADS_PER_TENANT", 2)
    running, most = set(), []

    def work(call):
        if call.parent is None:
            return agent.execute_sync("work").value
        running.add(call.id)
        time.sleep(0.01)
        most.append(len(running))
        running.remove(call.id)
        return "done"

    async def fan_out(call):
        return [
            each.value for each in await asyncio.gather(*(agent.execute("work") for _ in range(9)))
        ]

    runtime.register(tool("work", handler=work))
    runtime.register(tool("fan_out", handler=fan_out))
    results = await asyncio.gather(
        agent.execute("fan_out"), *(agent.execute("work") for _ in range(4))
    )
    assert [result.value for result in results] == [["done"] * 9, *["done"] * 4]
    assert max(most) <= 2
