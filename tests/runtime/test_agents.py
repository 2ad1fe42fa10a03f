import threading
from concurrent.futures import ThreadPoolExecutor

import blinker
import pytest

from palette import ToolRuntime
from tests.helpers import sees, tool


def record(signal):
    ids = []
    signal.connect(lambda _, agent: ids.append(agent.id))
    return ids


def test_ids_are_unique_among_the_living(runtime):
    with runtime.agents.create("a") as first:
        with pytest.raises(ValueError, match="already exists"):
            runtime.agents.create("a")
        assert [*runtime.agents] == [first]
    assert "a" not in runtime.agents
    second = runtime.agents.create("a")
    first.dispose()
    assert runtime.agents.get("a") is second


def test_disposal_takes_descendants_first_and_all_attachments(runtime, family):
    parent, child, _ = family
    runtime.agents.create("grandchild", child)
    runtime.register(tool("mine"), child)
    disposed = record(runtime.signals.agent_disposed)
    parent.dispose()
    assert disposed.index("grandchild") < disposed.index("a") < disposed.index("parent")
    assert len(runtime.agents) == 0
    assert sees(runtime, child) == []
    assert runtime.execute_sync("read", {}, child).is_error


def test_a_dead_or_foreign_parent_is_refused(runtime, agent):
    agent.dispose()
    for parent in (agent, ToolRuntime().agents.create("foreign"), "nobody"):
        with pytest.raises(ValueError, match="not a living agent"):
            runtime.agents.create("child", parent)


def test_an_agent_is_listed_only_after_the_created_receivers_have_run(runtime):
    seen = []
    runtime.signals.agent_created.connect(lambda _, agent: seen.append(agent.id in runtime.agents))
    agent = runtime.agents.create("a")
    assert seen == [False]
    assert runtime.agents.get("a") is agent


def test_a_created_receiver_that_raises_vetoes_the_agent(runtime):
    disposed = record(runtime.signals.agent_disposed)
    runtime.signals.agent_created.connect(lambda _, agent: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        runtime.agents.create("a")
    assert disposed == ["a"]
    assert [*runtime.agents] == []


def test_a_disposed_receiver_that_raises_is_logged_and_the_rest_run(runtime, agent, caplog):
    runtime.signals.agent_disposed.connect(lambda _, agent: 1 / 0)
    disposed = record(runtime.signals.agent_disposed)
    agent.dispose()
    assert disposed == ["agent"]
    assert "ZeroDivisionError" in caplog.text


def test_receivers_run_in_order_and_belong_to_one_runtime(runtime):
    order = []
    for number in range(20):
        runtime.signals.agent_created.connect(lambda _, agent, n=number: order.append(n))
    ToolRuntime().agents.create("elsewhere")
    runtime.agents.create("a")
    assert order == list(range(20))


def test_an_async_receiver_is_refused(runtime):
    async def receiver(sender, agent): ...

    with pytest.raises(TypeError, match="async"):
        runtime.signals.agent_created.connect(receiver)


def test_a_batch_is_one_change_for_receivers_and_other_threads(runtime):
    changes = []
    runtime.signals.tools_changed.connect(lambda _, **names: changes.append(names))
    with ThreadPoolExecutor() as pool, runtime.batch():
        runtime.register(tool("x"))
        glimpse = pool.submit(sees, runtime)
        runtime.register(tool("brief")).dispose()
        runtime.register(tool("y"))
    assert {"x", "y"} <= set(glimpse.result())
    assert changes == [{"added": ("x", "y"), "removed": ()}]


class TestFollow:
    @pytest.fixture
    def host(self, runtime):
        created, disposed = blinker.Signal(), blinker.Signal()
        with runtime.agents.follow(created, disposed):
            yield created, disposed
        assert not created.receivers
        assert not disposed.receivers

    def test_repeated_unknown_and_late_events_do_no_harm(self, runtime, host):
        created, disposed = host
        for _ in range(2):
            created.send(self, agent_id="p")
            created.send(self, agent_id="c", parent_id="p")
        assert runtime.agents.get("c").parent is runtime.agents.get("p")
        for id in ("stranger", "p", "c", "p"):
            disposed.send(self, agent_id=id)
        assert len(runtime.agents) == 0

    def test_an_unknown_parent_is_an_error_not_a_new_root(self, runtime, host):
        with pytest.raises(ValueError, match="'ghost' is not a living agent"):
            host[0].send(self, agent_id="c", parent_id="ghost")
        assert len(runtime.agents) == 0

    def test_a_repeat_with_another_parent_is_an_error(self, family, host):
        with pytest.raises(ValueError, match="another parent"):
            host[0].send(self, agent_id="a", parent_id="b")

    def test_one_event_from_many_threads_makes_one_agent(self, runtime, host):
        made, barrier = record(runtime.signals.agent_created), threading.Barrier(8)
        with ThreadPoolExecutor(8) as pool:
            [*pool.map(lambda _: (barrier.wait(), host[0].send(self, agent_id="a")), range(8))]
        assert made == ["a"]

    def test_other_payloads_are_translated(self, runtime):
        started, ended = blinker.Signal(), blinker.Signal()
        runtime.agents.follow(started, ended, lambda job, **_: {"agent_id": f"job-{job}"})
        started.send(7, priority=1)
        assert runtime.agents.get("job-7")


@pytest.mark.parametrize("by", ["object", "id", "another runtime's"])
async def test_an_agent_that_is_gone_is_never_taken_for_the_host(runtime, agent, by):
    async def forward(call, proceed):
        if call.name == "alias":
            return await runtime.execute("bash", {}, call.agent)
        return await proceed(call)

    runtime.around(forward)
    agent.dispose()
    caller = {"object": agent, "id": "agent"}.get(by) or ToolRuntime().agents.create("agent")
    assert (await runtime.execute("alias", {}, caller)).error_code == "unknown_tool"
    with pytest.raises(ValueError, match="not a living agent"):
        runtime.agents.get("agent")
