"""In every adapter, the start of a request stays the same, and so can be cached."""

import pickle

import pytest

from palette.testing.drivers.live import Scenario
from tests.helpers import tool
from tests.hosts.script import FRAMEWORKS, Script, search, stack

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)


async def play(framework, palette, *turns, history=None, **options):
    model = Script(*turns)
    outcome = await stack(framework).play(Scenario(palette, model, history=history, **options))
    return model.steps, outcome.history


async def test_the_list_is_fixed_by_default(framework, load):
    (first, last), _ = await play(framework, load(), search("bash"))
    assert first.tools == last.tools and "tool_call" in first.tools


@pytest.mark.parametrize("stream", [False, True])
async def test_an_open_chat_keeps_its_catalog_and_hears_of_a_new_tool_once(
    framework, runtime, load, stream
):
    palette = load()
    [first], history = await play(framework, palette, stream=stream)
    runtime.register(tool("weather"))
    results = []
    for _ in range(2):
        steps, history = await play(framework, palette, ("read", {}), history=history)
        assert {step.system for step in steps} == {first.system}
        results.append(steps[-1].result)
    assert ["weather" in each for each in results] == [True, False]
    [new_chat], _ = await play(framework, palette)
    assert "weather" in new_chat.system


async def test_a_catalog_that_names_a_forbidden_tool_is_replaced(framework, runtime, load):
    palette = load()
    [first], history = await play(framework, palette)
    settings = {"setup": lambda agent: runtime.restrict(agent, deny=["bash"])}
    [later], _ = await play(framework, palette, history=history, settings=settings)
    assert "bash" in first.system and "bash" not in later.system


async def test_the_catalog_is_not_stored_with_each_record(framework, runtime, load):
    runtime.register(tool("never_called"))
    palette, history = load(), None
    for _ in range(3):
        _, history = await play(framework, palette, search("bash"), ("read", {}), history=history)
    if framework == "langchain":  # each checkpoint repeats the messages, so take the last
        blobs = pickle.loads(history)[2]
        history = [blobs[max(k for k in blobs if k[2] == key)] for key in ("messages", "palette")]
    # ADK has its state twice: as it is now, and in the event that changed it.
    assert repr(history).count("never_called") == (2 if framework == "adk" else 1)
