import pytest
from google.adk.agents import LlmAgent
from google.adk.models import LlmResponse
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types

from palette import Ask
from palette.hosts.adk import PaletteToolset
from palette.testing.drivers.adk import ScriptedLlm, play_agent
from palette.testing.drivers.live import Scenario
from tests.hosts.script import ROUTES, Script, search


def make(palette, model, name="agent", tools=(), hidden=(), fixed=False, **options):
    tools = [*tools, PaletteToolset(palette, tools=hidden, fixed=fixed)]
    return LlmAgent(name=name, model=ScriptedLlm(script=model), tools=tools, **options)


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


async def test_approval_for_a_guard_answers_no_question_of_the_tool(runtime, load):
    def pay(tool_context) -> str:
        """Pay."""
        answers.append(tool_context.tool_confirmation)
        return "paid"

    runtime.guard(lambda call: Ask("Sure?") if call.name == "pay" else None)
    answers, agent = [], make(load(keep=["pay"]), Script(("pay", {})), hidden=[pay])
    ending = await play_agent(agent, Scenario(None, None))
    await play_agent(agent, Scenario(None, None, history=ending.history, approve=True))
    assert answers == [None]


async def test_guards_judge_the_arguments_that_a_callback_has_left(runtime, load):
    def pay(cents: int) -> str:
        """Pay."""
        pytest.fail("it ran")

    runtime.guard(lambda call: "too much" if call.arguments["cents"] > 5 else None)
    model, raising = Script(("pay", {"cents": 1})), lambda args, **_: args.update(cents=9)
    agent = make(load(keep=["pay"]), model, hidden=[pay], before_tool_callback=raising)
    await play_agent(agent, Scenario(None, None))
    assert "too much" in model.steps[-1].result


def test_toolsets_with_different_sign_ins_are_refused_with_the_fix(load):
    class Private(BaseToolset):
        async def get_tools(self, readonly_context=None):
            return []

        def get_auth_config(self):
            return self

    with pytest.raises(ValueError, match="to the agent directly"):
        PaletteToolset(load(), tools=[Private(), Private()])


@pytest.mark.parametrize("route", ["direct", "tool_call"])
async def test_guards_still_check_a_call_that_follows_text(runtime, load, route):
    class Talking(ScriptedLlm):
        async def generate_content_async(self, llm_request, stream=False):
            async for response in super().generate_content_async(llm_request, stream):
                if response.get_function_calls():
                    yield LlmResponse(content=types.ModelContent("One moment."))
                yield response

    def pay(cents: int) -> str:
        """Pay."""
        paid.append(cents)
        return "paid"

    runtime.guard(lambda call: "too much" if call.arguments.get("cents", 0) > 5 else None)
    paid, call = [], ROUTES[route]
    model = Talking(script=Script(search("pay"), call("pay", cents=9), call("pay", cents=1)))
    toolset = PaletteToolset(load(), tools=[pay], fixed=route != "direct")
    await play_agent(LlmAgent(name="agent", model=model, tools=[toolset]), Scenario(None, None))
    assert paid == [1] and not [*runtime.agents]
