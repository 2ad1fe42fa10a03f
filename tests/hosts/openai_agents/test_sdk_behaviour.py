"""What the SDK does without the adapter, it does with it."""

import asyncio
import copy

import agents
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call

from palette import Ask
from palette.hosts.openai_agents import PaletteAgent, PaletteRunner
from tests.helpers import tool

QUIET = {"run_config": {"tracing_disabled": True}}
DONE = [assistant_message("done")]


def agent_of(palette, *replies, name="agent", kind=PaletteAgent, **options):
    return kind(name=name, model=ScriptedModel([*replies, DONE]), palette=palette, **options)


def call(name, id="1", **arguments):
    return function_call(name, arguments, call_id=id)


@pytest.fixture
def palette(load):
    return load(keep=["*"])


async def test_a_wrapper_does_not_let_a_default_argument_skip_an_approval(runtime, palette):
    async def is_large(context, arguments, id):
        return arguments.get("cents", 0) > 100

    @agents.function_tool(needs_approval=is_large, strict_mode=False)
    def pay(cents: int = 5000) -> str:
        return "paid"

    runtime.around(lambda call, proceed: proceed(call))
    result = await PaletteRunner.run(
        agent_of(palette, [call("pay")], hidden_tools=[pay]), "", **QUIET
    )
    assert len(result.interruptions) == 1


async def test_a_tool_that_cancels_itself_gets_its_failure_function(runtime, palette):
    @agents.function_tool(failure_error_function=lambda context, error: "Busy.")
    async def poll() -> str:
        raise asyncio.CancelledError

    runtime.around(lambda call, proceed: proceed(call))
    agent = agent_of(palette, [call("poll")], hidden_tools=[poll])
    assert (await PaletteRunner.run(agent, "", **QUIET)).new_items[1].output == "Busy."


async def test_the_agent_is_generic_and_its_items_can_be_copied(palette):
    result = PaletteRunner.run_streamed(agent_of(palette, kind=PaletteAgent[int]), "", 7, **QUIET)
    async for _ in result.stream_events():
        pass
    assert result.context_wrapper.context == 7
    assert copy.deepcopy(result.new_items)[0].agent.palette is palette


def test_run_sync_keeps_its_loop_and_closes_the_default_provider(palette, monkeypatch):
    loops = []

    async def aclose(provider):
        loops.append(asyncio.get_running_loop())

    monkeypatch.setattr(agents.MultiProvider, "aclose", aclose)
    for _ in range(2):
        PaletteRunner.run_sync(agent_of(palette), "", **QUIET)
    assert len(loops) == 2 and loops[0] is loops[1]


async def test_the_collision_policy_covers_hidden_tools(palette):
    def find() -> str:
        return ""

    direct, hidden = agents.function_tool(find), agents.function_tool(find)
    agent = agent_of(palette, tools=[direct], hidden_tools=[hidden])
    config = {"tracing_disabled": True, "tool_name_collision_policy": "error"}
    with pytest.raises(agents.UserError, match="`find`"):
        await PaletteRunner.run(agent, "", run_config=config)


async def test_the_sdk_may_word_the_answer_to_an_unknown_name_but_not_to_a_hidden_one(load):
    config = {"tracing_disabled": True, "tool_not_found_behavior": "return_error_to_model"}
    config["tool_error_formatter"] = lambda _: "No such tool."
    agent = agent_of(load(), [call("nothing")], [call("bash", "2")])
    items = (await PaletteRunner.run(agent, "", run_config=config)).new_items
    assert items[1].output == "No such tool." and "not loaded" in items[3].output


async def test_the_sdks_own_pause_leaves_no_record_in_a_compacting_session(palette):
    session = agents.OpenAIResponsesCompactionSession("chat", agents.SQLiteSession("chat"))
    pay = agents.function_tool(lambda: "paid", name_override="pay", needs_approval=True)
    agent = agent_of(palette, [call("pay")], hidden_tools=[pay])
    [waiting] = (await PaletteRunner.run(agent, "Go.", session=session, **QUIET)).interruptions
    assert "palette" not in waiting.raw_item.model_dump_json()


async def test_a_sub_agents_call_may_have_the_id_of_its_callers(palette):
    pay = agents.function_tool(lambda: "paid", name_override="pay", needs_approval=True)
    clerk = agent_of(palette, [call("pay")], name="clerk", hidden_tools=[pay])
    lead = agent_of(palette, [call("ask", input="Pay.")], tools=[clerk.as_tool("ask", "")])
    state = (await PaletteRunner.run(lead, "Go.", **QUIET)).to_state()
    state.approve(*state.get_interruptions())
    assert (await PaletteRunner.run(lead, state, **QUIET)).final_output == "done"


@pytest.mark.parametrize("is_stored", [False, True])
async def test_each_of_a_hidden_sub_agents_parallel_runs_gets_its_approval(
    runtime, palette, is_stored
):
    paid = []
    runtime.register(tool("pay", handler=lambda call: paid.append(call.id)))
    runtime.guard(lambda call: Ask("Pay?") if call.name == "pay" else None)
    clerk = agent_of(palette, [call("pay", "a")], [call("pay", "b")], DONE, name="clerk")
    both = [call("ask", id, input="Pay.") for id in "12"]
    lead = agent_of(palette, both, hidden_tools=[clerk.as_tool("ask", "")]).clone()
    state = (await PaletteRunner.run(lead, "Go.", **QUIET)).to_state()
    if is_stored:
        state = await agents.RunState.from_string(lead, state.to_string())
    for each in state.get_interruptions():
        state.approve(each)
    await PaletteRunner.run(lead, state, **QUIET)
    assert sorted(paid) == ["a", "b"] and len(lead.tools) == 1


@pytest.mark.parametrize("is_wrapped", [False, True])
async def test_a_guard_leaves_bad_arguments_to_the_failure_function(runtime, palette, is_wrapped):
    @agents.function_tool(failure_error_function=lambda context, error: "Use digits.")
    def pay(cents: int) -> str:
        return "paid"

    runtime.guard(lambda call: None)
    if is_wrapped:
        runtime.around(lambda call, proceed: proceed(call))
    agent = agent_of(palette, [call("pay", cents="four")], hidden_tools=[pay])
    assert (await PaletteRunner.run(agent, "", **QUIET)).new_items[1].output == "Use digits."


async def test_a_hidden_tool_takes_its_name_from_a_servers_tool(palette):
    class WithServer(PaletteAgent):
        async def get_mcp_tools(self, run_context):
            return [agents.function_tool(lambda: "remote", name_override="find")]

    own = agents.function_tool(lambda: "own", name_override="find", needs_approval=True)
    agent = agent_of(palette, [call("find")], kind=WithServer, hidden_tools=[own])
    assert len((await PaletteRunner.run(agent, "", **QUIET)).interruptions) == 1


@pytest.mark.parametrize("kind", [agents.RunHooks, agents.AgentHooks])
async def test_with_a_guard_a_hook_still_gets_the_users_own_tool(runtime, palette, kind):
    class Hooks(kind.__origin__):
        async def on_tool_start(self, context, agent, tool):
            seen.append(tool is pay)

    seen, pay = [], agents.function_tool(lambda: "paid", name_override="pay")
    runtime.guard(lambda call: None)
    for_agent, for_run = (Hooks(), None) if kind is agents.AgentHooks else (None, Hooks())
    agent = agent_of(palette, [call("pay")], hidden_tools=[pay], hooks=for_agent)
    await PaletteRunner.run(agent, "", hooks=for_run, **QUIET)
    assert seen == [True]


async def test_a_tenant_that_a_tool_makes_current_does_not_reach_the_caller(runtime, palette):
    @agents.function_tool
    async def delegate() -> str:
        with runtime.agents.create("acme", tenant="acme").as_current():
            return (await agents.Runner.run(agent_of(palette), "", **QUIET)).final_output

    model = ScriptedModel([[call("delegate")], DONE])
    await PaletteRunner.run(agents.Agent("plain", model=model, tools=[delegate]), "", **QUIET)
    assert "acme" in runtime.agents and runtime.agents.current is None
