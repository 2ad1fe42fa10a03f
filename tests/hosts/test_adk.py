import pytest
from google.adk.agents import LlmAgent
from google.adk.tools import LongRunningFunctionTool
from google.adk.tools.agent_tool import AgentTool

from palette.code_mode import CodeMode
from palette.hosts.adk import PaletteToolset
from palette.testing.drivers.adk import ScriptedLlm, play_agent
from palette.testing.drivers.live import Scenario
from tests.hosts.script import ROUTES, Script, search


def make(palette, model, name="agent", tools=(), hidden=(), fixed=False, **options):
    tools = [*tools, PaletteToolset(palette, tools=hidden, fixed=fixed)]
    return LlmAgent(name=name, model=ScriptedLlm(script=model), tools=tools, **options)


@pytest.fixture
def parents(runtime):
    parents = []
    runtime.signals.agent_created.connect(lambda _, agent: parents.append(agent.parent))
    yield parents
    assert not [*runtime.agents]


async def test_after_a_transfer_the_new_agent_is_a_sibling_with_the_baseline(load, parents):
    palette, second = load(), Script(("bash", {}))
    first = Script(search("bash"), ("transfer_to_agent", {"agent_name": "second"}))
    await play_agent(
        make(palette, first, sub_agents=[make(palette, second, "second")]), Scenario(None, None)
    )
    assert parents == [None, None] and "ran bash" not in second.steps[-1].result


async def test_an_agent_tool_is_a_child_that_starts_afresh_each_time(load, parents):
    palette, inner = load(), Script(search("bash"))
    helper = AgentTool(make(palette, inner, "helper"))
    outer = Script(*[("helper", {"request": "Go."})] * 2)
    await play_agent(make(palette, outer, tools=[helper]), Scenario(None, None))
    assert parents[0] is None and parents[1] is parents[2] is not None
    assert ["bash" in step.tools for step in inner.steps] == [False, True, False]


@pytest.mark.parametrize("route", ROUTES)
async def test_callbacks_see_the_real_name_and_a_tool_keeps_its_context(runtime, load, route):
    def note(tool_context) -> str:
        """Note it."""
        tool_context.state["noted"] = "in the session"
        return "done"

    def deny(tool, args, tool_context):
        return {"error": "Not today."} if tool.name == "bash" else None

    model = Script(search("bash", "note"), ROUTES[route]("note"), ROUTES[route]("bash"))
    with CodeMode(runtime):
        agent = make(
            load(), model, hidden=[note], fixed=route != "direct", before_tool_callback=deny
        )
        ending = await play_agent(agent, Scenario(None, None))
    assert "Not today." in model.steps[-1].result and "in the session" in ending.history


async def test_a_long_running_tool_is_refused_through_tool_call(load):
    def order():
        """Order."""
        pytest.fail("it ran")

    model = Script(search("order"), ROUTES["tool_call"]("order"))
    agent = make(load(), model, hidden=[LongRunningFunctionTool(order)], fixed=True)
    await play_agent(agent, Scenario(None, None))
    assert "`keep`" in model.steps[-1].result
