"""What Pydantic AI does without the adapter, it does with it."""

import json

import pytest
from pydantic_ai import Agent, FunctionToolset, UnexpectedModelBehavior, UserError
from pydantic_ai.capabilities import Hooks, PrepareTools
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from palette.hosts.pydantic_ai import PaletteCapability
from palette.testing.drivers.pydantic_ai import scripted
from tests.hosts.script import ROUTES, Script, search


@pytest.mark.parametrize("is_loaded", [True, False])
async def test_the_last_reply_of_a_stream_runs_only_loaded_tools(load, is_loaded):
    last = ROUTES["tool_call" if is_loaded else "direct"]("bash")
    replies = [[search("bash")]] * is_loaded + [["On it.", last]]

    async def stream(messages, info):
        for at, part in enumerate(replies.pop(0)):
            is_text = isinstance(part, str)
            yield part if is_text else {at: DeltaToolCall(part[0], json.dumps(part[1]))}

    capabilities = [PaletteCapability(load()), PrepareTools(lambda ctx, tools: tools)]
    agent = Agent(FunctionModel(stream_function=stream), capabilities=capabilities)
    async with agent.run_stream("Go.") as result:
        await result.get_output()
    assert (result.all_messages()[-1].parts[0].content == "ran bash") == is_loaded


async def test_retries_count_each_unknown_name_but_no_guess_at_a_hidden_tool(load):
    model = Script(("a", {}), ("b", {}), ("bash", {}), ("bash", {}), ("a", {}))
    agent = Agent(scripted(model), capabilities=[PaletteCapability(load())], retries=1)
    with pytest.raises(UnexpectedModelBehavior, match="'a'"):
        await agent.run("Go.")
    assert len(model.steps) == 5


async def test_a_good_call_clears_the_count_of_malformed_ones(load):
    model = Script(("tool_call", {}), ("read", {}), ("tool_call", {}))
    await Agent(scripted(model), capabilities=[PaletteCapability(load())], retries=1).run("Go.")
    assert len(model.steps) == 4


async def test_a_hidden_tool_may_not_have_a_direct_tools_name(load):
    def find() -> str:
        return ""

    ours = PaletteCapability(load(), toolsets=[FunctionToolset([find])])
    with pytest.raises(UserError, match="conflicts"):
        await Agent(scripted(Script()), tools=[find], capabilities=[ours]).run("Go.")


async def test_a_hidden_toolset_is_entered_with_the_agent(load):
    class Counted(FunctionToolset):
        async def __aenter__(self):
            entered.append(self)
            return self

    entered = []
    async with Agent(capabilities=[PaletteCapability(load(), toolsets=[Counted()])]):
        assert len(entered) == 1


async def test_a_prepare_hook_runs_once_in_a_step_and_sees_the_hidden_tools(load):
    def look(ctx, tools):
        seen.append("bash" in [each.name for each in tools])
        return tools

    seen, ours = [], PaletteCapability(load())
    await Agent(scripted(Script()), capabilities=[PrepareTools(look), ours]).run("Go.")
    assert seen == [True]


async def test_a_hook_around_calls_needs_no_hidden_tool_and_sees_the_real_call(load):
    def look(ctx, *, call, tool_def, args):
        seen.append((call.tool_name, "write" in ctx.tool_manager.tools))
        return args

    seen, model = [], Script(search("bash"), ROUTES["tool_call"]("bash"))
    capabilities = [Hooks(before_tool_execute=look), PaletteCapability(load())]
    await Agent(scripted(model), capabilities=capabilities).run("Go.")
    assert seen == [("tool_search", False), ("bash", False)]
