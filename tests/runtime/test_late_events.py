"""Buses without `connect`, events that arrive late, and the current agent."""

import asyncio

import blinker
import pytest

from palette import ToolRuntime
from tests.helpers import tool


class Bus:
    def __init__(self):
        self.handlers = []

    def on(self, event, handler):
        self.handlers.append((event, handler))

    def off(self, event, handler):
        self.handlers.remove((event, handler))

    def emit(self, event, id):
        for handler in [each for name, each in self.handlers if name == event]:
            handler(id)


@pytest.fixture
def bus(runtime):
    bus = Bus()

    def translate(id):
        return None if id == "stranger" else {"agent_id": id}

    with runtime.agents.follow("start", ["done", "failed"], translate, bus=bus) as bus.link:
        yield bus
    assert bus.handlers == []


@pytest.mark.parametrize("end", ["done", "failed"])
def test_either_event_ends_an_agent(runtime, bus, end):
    for id in ("a", "stranger"):
        bus.emit("start", id)
    assert [agent.id for agent in runtime.agents] == ["a"]
    bus.emit(end, "a")
    assert len(runtime.agents) == 0


@pytest.mark.parametrize("events", [["start", "done"], ["done", "start"]])
def test_a_late_start_changes_nothing(runtime, bus, agent, events):
    child = bus.link.create("child", agent)
    for event in events:
        bus.emit(event, "child")
        assert [*runtime.agents] in ([agent, child], [agent])
    assert not child.alive


@pytest.mark.parametrize(("options", "fix"), [({}, "bus=bus"), ({"bus": 5}, "not an event bus")])
def test_what_is_no_signal_is_refused_and_nothing_stays_connected(runtime, options, fix):
    with pytest.raises(TypeError, match=fix):
        runtime.agents.follow(started := blinker.Signal(), Bus(), **options)
    assert not started.receivers


def test_the_innermost_of_a_block_and_a_call_is_current(runtime):
    agents = runtime.agents
    outer, caller, inner = map(agents.create, ("outer", "caller", "inner"))

    def look(call):
        with inner.as_current():
            within = agents.current.id
        return [agents.current.id, within]

    runtime.register(tool("look", handler=look))
    with outer.as_current():
        assert caller.execute_sync("look").value == ["caller", "inner"]
        assert agents.current is outer and ToolRuntime().agents.current is None
    assert agents.current is None


def test_only_the_first_start_after_create_is_ignored(runtime, bus):
    bus.link.create("a").dispose()
    for _ in range(2):
        bus.emit("start", "a")
    assert "a" in runtime.agents


async def test_a_task_keeps_its_current_agent_after_the_call_that_started_it(runtime, agent):
    async def later():
        await has_returned.wait()
        return runtime.agents.current

    async def start(call):
        with agent.as_current():
            tasks.append(asyncio.create_task(later()))

    tasks, has_returned = [], asyncio.Event()
    runtime.register(tool("start", handler=start))
    await runtime.execute("start")
    has_returned.set()
    assert await tasks[0] is agent
