"""Every adapter has the first call beside the search, small models and the search's name."""

import pytest

from palette.testing.drivers.live import Scenario
from tests.helpers import tool
from tests.hosts.script import FRAMEWORKS, ROUTES, Script, search, stack

through = ROUTES["tool_call"]


@pytest.fixture(params=FRAMEWORKS)
def play(request):
    def play(palette, model, hidden=(), stream=False, **settings):
        settings = {"fixed": True, **settings}
        scenario = Scenario(palette, model, hidden=hidden, stream=stream, settings=settings)
        return stack(request.param).play(scenario)

    return play


@pytest.fixture
def ran(runtime):
    ran = []
    for name, hints in (("find", {"readOnlyHint": True}), ("drop", None)):
        handler = lambda call: ran.append(call.name)  # noqa: E731
        runtime.register(tool(f"mcp__crm__{name}", handler=handler, annotations=hints))
    return ran


@pytest.mark.parametrize("stream", [False, True])
async def test_a_read_runs_beside_its_search_and_a_change_in_the_next_turn(play, load, ran, stream):
    def double(number: int) -> int:
        """Multiply by two."""
        ran.append(number * 2)

    first = [search("crm.find", "double", "drop"), through("crm.find"), through("double", number=2)]
    model = Script([*first, through("drop")], lambda _: ran.append("next") or through("drop"))
    await play(load(), model, hidden=[double], stream=stream)
    assert ({*ran[:2]}, ran[2:]) == ({"mcp__crm__find", 4}, ["next", "mcp__crm__drop"])
    assert "call it again" in model.steps[1].result


async def test_no_call_runs_beside_a_search_that_a_guard_denies(runtime, play, load, ran):
    runtime.guard(lambda call: "No searching." if call.name == "tool_search" else None)
    await play(load(), Script([search("find"), through("find")]))
    assert ran == []


async def test_a_small_model_starts_with_the_tools_that_its_message_finds(runtime, play, load):
    runtime.register(tool("go", "Go somewhere."))
    await play(load(), model := Script(("go", {})), small_model=True)  # the message is "Go."
    assert {*model.steps[0].tools} == {"read", "tool_search", "go"}
    assert "bash" not in model.steps[0].system
    assert model.steps[1].result == "ran go"


async def test_the_search_can_have_another_name(play, load):
    model = Script(("find_tools", {"names": ["bash"]}), through("bash"))
    await play(load(search_name="find_tools"), model)
    assert "tool_search" not in str(model.steps)
    assert model.steps[-1].result == "ran bash"


async def test_a_late_tool_is_announced_in_the_next_result(runtime, play, load):
    def arrive(step):
        runtime.register(tool("late"))
        return "read", {}

    await play(load(), model := Script(arrive, ("read", {})))
    assert ["late" in step.result for step in model.steps] == [False, True, False]
