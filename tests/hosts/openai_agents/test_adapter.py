from functools import partial

import agents
import pytest

from palette import Ask
from palette.hosts.openai_agents import PaletteAgent, PaletteRunner
from palette.testing.drivers.openai_agents import ScriptedModel
from tests import delegation
from tests.hosts.script import ROUTES, Script, search

QUIET = {"run_config": agents.RunConfig(tracing_disabled=True)}


def make(palette, model, name="agent", **options):
    return PaletteAgent(name=name, model=ScriptedModel(model), palette=palette, **options)


def paying(paid, **options):
    def pay() -> str:
        paid.append(True)
        return "paid"

    return agents.function_tool(pay, **options)


async def test_after_a_handoff_the_new_agent_is_a_sibling_with_the_baseline(load, parents):
    palette, second = load(), Script(("bash", {}))
    first = Script(search("bash"), ("transfer_to_second", {}))
    await PaletteRunner.run(
        make(palette, first, handoffs=[make(palette, second, "second")]), "Go.", **QUIET
    )
    assert parents == [None, None] and "ran bash" not in second.steps[-1].result


async def test_an_agent_as_a_tool_is_a_child_and_its_approval_outlives_the_run(
    runtime, load, parents
):
    runtime.guard(lambda call: Ask("Sure?") if call.name == "bash" else None)
    palette, inner = load(), Script(search("bash"), ("bash", {}))
    helper = make(palette, inner, "helper").as_tool("helper", "Helps.")
    lead = make(palette, outer := Script(("helper", {"input": "Go."})), tools=[helper])
    paused = await PaletteRunner.run(lead, "Go.", **QUIET)
    state = await agents.RunState.from_string(lead, paused.to_state().to_string())
    state.approve(*state.get_interruptions())
    await PaletteRunner.run(lead, state, **QUIET)
    assert inner.steps[-1].result == "ran bash" and "bash" not in outer.steps[-1].tools
    assert [parent is None for parent in parents] == [True, False] * 2


async def test_a_standing_approval_answers_no_later_question_of_a_guard(runtime, load):
    runtime.guard(lambda call: Ask("Sure?") if call.name == "pay" else None)
    paid, model = [], Script(search("pay"), ("pay", {}), ("pay", {}))
    agent = make(load(), model, hidden_tools=[paying(paid)])
    state = (await PaletteRunner.run(agent, "Go.", **QUIET)).to_state()
    state.approve(*state.get_interruptions(), always_approve=True)
    await PaletteRunner.run(agent, state, **QUIET)
    assert len(paid) == 1 and "standing approval" in model.steps[-1].result


async def test_two_namespaces_may_each_have_a_tool_of_one_name(load):
    crm, shop = [], []
    own = [
        *agents.tool_namespace(name="crm", description="CRM.", tools=[paying(crm)]),
        *agents.tool_namespace(name="shop", description="Shop.", tools=[paying(shop)]),
    ]
    model = Script(search("pay"), ("mcp__shop__pay", {}))
    await PaletteRunner.run(make(load(), model, hidden_tools=own, fixed=False), "Go.", **QUIET)
    assert (crm, shop) == ([], [True]) and model.steps[-1].calls[-1] == ("mcp__shop__pay", {})
    assert model.steps[-1].tools[-2:] == ["mcp__crm__pay", "mcp__shop__pay"]


async def test_stop_at_tools_and_is_enabled_hold_through_tool_call(load):
    off = paying([], name_override="off", is_enabled=False)
    model = Script(search("pay", "off"), ROUTES["tool_call"]("pay"))
    options = {"tool_use_behavior": {"stop_at_tool_names": ["pay"]}, "fixed": True}
    agent = make(load(), model, hidden_tools=[paying([]), off], **options)
    assert (await PaletteRunner.run(agent, "Go.", **QUIET)).final_output == "paid"
    assert "No tool is named: off" in model.steps[1].result


def test_a_session_keeps_the_unlocks(load):
    model, session = Script(search("bash"), [], ("bash", {})), agents.SQLiteSession("1")
    agent = make(load(), model)
    for _ in range(2):
        PaletteRunner.run_sync(agent, "Go.", session=session, **QUIET)
    assert model.steps[-1].result == "ran bash"


async def test_the_plain_runner_is_refused_with_the_fix(load, parents):
    with pytest.raises(agents.UserError, match="PaletteRunner"):
        await agents.Runner.run(make(load(), Script()), "Go.", **QUIET)


async def test_arguments_that_are_no_object_are_an_error_and_no_pause(load):
    model = Script(("read", '{"pa'), ("read", "[]"), ("read", ""))
    result = await PaletteRunner.run(make(load(), model), "Go.", **QUIET)
    assert result.final_output == "done"
    assert ["Call again" in step.result for step in model.steps[1:]] == [True, True, False]
    assert model.steps[-1].result == "ran read"


async def test_an_interruption_has_the_real_call_and_the_reason(runtime, load):
    runtime.guard(lambda call: Ask("Sure?"))
    model = Script(ROUTES["tool_call"]("read"))
    result = await PaletteRunner.run(make(load(), model, fixed=True), "Go.", **QUIET)
    pending = result.interruptions[0].raw_item.provider_data["palette_pending"]
    assert (pending["name"], pending["reason"]) == ("read", "Sure?")


async def test_empty_arguments_are_no_way_round_an_approval(runtime, load):
    paid, model = [], Script(search("pay"), ("pay", ""))
    runtime.guard(lambda call: Ask("Sure?") if call.name == "pay" else None)
    agent = make(load(), model, hidden_tools=[paying(paid)])
    await PaletteRunner.run(agent, "Go.", **QUIET)
    assert not paid and len(model.steps) == 2


async def test_a_guard_asks_also_where_guardrails_run_before_approval(runtime, load):
    runtime.guard(lambda call: Ask("Sure?"))
    early = agents.ToolExecutionConfig(pre_approval_tool_input_guardrails=True)
    config = agents.RunConfig(tracing_disabled=True, tool_execution=early)
    paid = []
    agent = make(load(keep=["pay"]), Script(("pay", {})), hidden_tools=[paying(paid)])
    state = (await PaletteRunner.run(agent, "Go.", run_config=config)).to_state()
    assert not paid
    state.approve(*state.get_interruptions())
    await PaletteRunner.run(agent, state, run_config=config)
    assert paid == [True]


async def test_a_call_that_ends_the_run_is_reported(runtime, load):
    called, ends = [], {"tool_use_behavior": "stop_on_first_tool"}
    runtime.signals.tool_called.connect(lambda _, call, result: called.append(call.name))
    agent = make(load(), Script(search("pay"), ("pay", {})), hidden_tools=[paying([])], **ends)
    await PaletteRunner.run(agent, "Go.", **QUIET)
    assert called == ["tool_search", "pay"]


@pytest.mark.parametrize(
    ("always", "told"), [(False, "refund by first: done"), (True, "may have taken effect")]
)
async def test_a_rejection_hides_no_work_that_a_sub_agent_has_done(always, told):
    agent = PaletteAgent(
        name="lead",
        model=ScriptedModel(Script(("delegate", {"to": "twice"}))),
        palette=delegation.worker([]),
        tool_use_behavior="stop_on_first_tool",
    )
    run = partial(PaletteRunner.run, agent, run_config=agents.RunConfig(tracing_disabled=True))
    state = (await run("Go.")).to_state()
    state.approve(*state.get_interruptions())
    state = (await run(state)).to_state()
    state.reject(*state.get_interruptions(), always_reject=always)
    assert told in (await run(state)).final_output
