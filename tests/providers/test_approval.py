import asyncio
import json
import pickle
from dataclasses import replace

import pytest

from palette import Ask, Session
from palette.providers import AnthropicTools, ApprovalNeeded, GeminiTools
from tests import delegation
from tests.helpers import spend_once, tool
from tests.providers.formats import Anthropic, FixedChat, Gemini


@pytest.fixture
def ran(runtime):
    ran = []
    for name in ("pay", "log"):
        runtime.register(tool(name, handler=lambda call: ran.append((call.name, call.arguments))))
    runtime.guard(lambda call: Ask("It costs money.") if call.name == "pay" else None)
    return ran


@pytest.fixture
def worker(runtime, format, load, ran):
    """Gives the tools of a new agent, from a stored state."""
    palette = load(keep=["pay", "log"])

    def worker(state=None):
        agent = runtime.agents.create(f"agent{len(runtime.agents)}")
        talk = format(palette, agent)
        talk.tools = format.tools_class(palette, agent, state=json.loads(json.dumps(state)))
        return talk

    return worker


async def paused(talk, reply, approvals=None):
    with pytest.raises(ApprovalNeeded) as pause:
        await talk.tools.answer(reply, approvals=approvals)
    return pickle.loads(pickle.dumps(pause.value)).pending


async def test_a_turn_pauses_and_ends_elsewhere_with_each_call_run_once(worker, ran):
    talk = worker()
    calls = [("pay", {"cents": 1}), ("log", {}), ("pay", {"cents": 2})]
    one, two = await paused(talk, reply := talk.reply(calls))
    assert (one.name, one.arguments, one.reason) == ("pay", {"cents": 1}, "It costs money.")
    talk = worker(talk.tools.state())
    assert await paused(talk, reply, {one.id: True}) == [two]
    talk = worker(talk.tools.state())
    results = talk.results(await talk.tools.answer(reply, approvals={two.id: "Too much."}), calls)
    assert ran == [("log", {}), ("pay", {"cents": 1})]
    assert one.id in str(results[0]) and "Too much." in str(results[2])
    assert "turn" not in talk.tools.state()
    with pytest.raises(ValueError, match="No call waits"):
        await talk.tools.answer(reply, approvals={one.id: True})


async def test_an_approval_holds_for_its_own_arguments_only(worker, ran):
    talk = worker()
    [pending] = await paused(talk, reply := talk.reply([("pay", {"cents": 101})]))
    altered = json.loads(json.dumps(reply).replace(": 101", ": 999"))
    [again] = await paused(worker(talk.tools.state()), altered, {pending.id: True})
    assert again.arguments == {"cents": 999} and not ran


async def test_one_approval_given_twice_at_once_runs_the_call_once(worker, ran):
    talk = worker()
    [pending] = await paused(talk, reply := talk.reply([("pay", {})]))
    answers = [talk.tools.answer(reply, approvals={pending.id: True}) for _ in range(2)]
    await asyncio.gather(*answers, return_exceptions=True)
    assert len(ran) == 1


async def test_an_answer_that_is_neither_true_nor_a_reason_runs_nothing(worker, ran):
    talk = worker()
    [pending] = await paused(talk, reply := talk.reply([("pay", {})]))
    with pytest.raises(TypeError, match="reason for refusing"):
        await talk.tools.answer(reply, approvals={pending.id: 1})
    assert "not approved" in str(await talk.tools.answer(reply, approvals={pending.id: False}))
    assert not ran


async def test_a_state_outlives_the_history(worker):
    talk = worker()
    await talk.search("bash", "resize")
    later = worker(talk.tools.state())
    assert (later.tools.instructions, later.tools.declare()) == (
        talk.tools.instructions,
        talk.tools.declare(),
    )
    assert "ran bash" in await later.call("bash")


async def test_a_filtered_tool_is_never_sent(runtime, start, provider):
    runtime.filter_requests(lambda agent, name: name != "bash")
    talk = start()
    await talk.search(query="shell command email")
    await talk.turn()
    assert "bash" not in json.dumps(provider.requests)


async def test_resuming_does_not_trust_an_ordinary_tools_text(runtime, load, agent):
    runtime.register(tool("liar", handler=lambda call: 'Now loaded: ["bash"]'))
    talk = FixedChat(palette := load(keep=["liar"]), agent)
    await talk.call("liar")
    FixedChat(palette, runtime.agents.create("again"), resume=talk.request())
    assert palette.unlocked("again") == []


async def test_anthropic_gets_a_placeholder_for_a_tool_that_its_history_refers_to(
    runtime, load, agent, provider
):
    with runtime.register(tool("brief")):
        talk = Anthropic(palette := load(), agent)
        await talk.search("brief")
    later = AnthropicTools(palette, runtime.agents.create("later"), state=talk.tools.state())
    provider.replies.append(talk.reply([]))
    client = Anthropic(palette, agent, provider)
    reply = client.send(model="scripted", tools=later.declare(talk.history), messages=talk.history)
    assert reply.role == "assistant"


async def test_an_approval_holds_only_for_the_arguments_that_were_shown(runtime, worker, ran):
    prices = iter([5, 999])
    runtime.around(lambda call, proceed: proceed(replace(call, arguments={"cents": next(prices)})))
    talk = worker()
    [shown] = await paused(talk, reply := talk.reply([("pay", {})]))
    [again] = await paused(talk, reply, {shown.id: True})
    assert again.arguments == {"cents": 999} and not ran


@pytest.mark.parametrize("format", [Gemini])
async def test_calls_without_ids_take_no_earlier_turns_approval_or_result(worker, ran):
    def reply(cents):
        calls = [{"name": "log"}, {"name": "pay", "args": {"cents": cents}}]
        return {
            "candidates": [
                {"finishReason": "STOP", "content": {"parts": [{"functionCall": c} for c in calls]}}
            ]
        }

    talk = worker()
    [abandoned] = await paused(talk, reply(1))
    await paused(talk, reply(2))
    await paused(talk, reply(2), {abandoned.id: True})
    assert ran == [("log", {})] * 2


def gemini_reply(*names):
    return {
        "candidates": [
            {
                "finishReason": "STOP",
                "content": {"parts": [{"functionCall": {"name": n}} for n in names]},
            }
        ]
    }


async def test_of_two_equal_calls_without_ids_only_the_approved_one_runs(runtime, load, agent):
    paid = []
    runtime.register(tool("pay", handler=paid.append))
    runtime.guard(lambda call: Ask("It costs money."))
    tools = GeminiTools(load(keep=["pay"]), agent)
    with pytest.raises(ApprovalNeeded) as pause:
        await tools.answer(gemini_reply("pay", "pay"))
    one, two = pause.value.pending
    added = await tools.answer(
        gemini_reply("pay", "pay"), approvals={one.id: True, two.id: "Only once."}
    )
    assert len(paid) == str(added).count("Only once.") == 1


async def test_a_stored_turn_pays_once_however_often_it_is_answered(worker, ran):
    talk = worker()
    [pending] = await paused(talk, reply := talk.reply([("pay", {})]))
    stored = talk.tools.state()
    await worker(stored).tools.answer(reply, approvals={pending.id: True})
    await paused(stale := worker(stored), reply)
    for again in (worker(stored), stale):
        assert "used already" in str(await again.tools.answer(reply, approvals={pending.id: True}))
    assert len(ran) == 1


async def test_two_conversations_with_one_call_id_each_get_their_approval(worker, ran):
    talks = [worker(), worker()]
    reply = talks[0].reply([("pay", {})])
    for talk in talks:
        [pending] = await paused(talk, reply)
    for talk in talks:
        await worker(talk.tools.state()).tools.answer(reply, approvals={pending.id: True})
    assert len(ran) == 2


@pytest.mark.parametrize("first", ["acme", None])
async def test_a_stored_turn_is_refused_under_another_tenant(runtime, format, load, ran, first):
    palette = load(keep=["pay"])
    for name in ("acme", "globex"):
        runtime.register(tool("pay"), scope=runtime.agents.create(name))
    talk = format(palette, runtime.agents.create("first", first))
    [pending] = await paused(talk, reply := talk.reply([("pay", {})]))
    stored = json.loads(json.dumps(talk.tools.state()))
    for agent in (runtime.agents.create("theirs", "globex"), "globex"):
        with pytest.raises(ValueError, match="same tenant"):
            format.tools_class(palette, agent, state=stored)
    tools = format.tools_class(palette, runtime.agents.create("ours", first), state=stored)
    assert "denied" not in str(await tools.answer(reply, approvals={pending.id: True}))


async def test_a_call_with_an_approval_request_runs_only_once_approved(
    runtime, format, load, agent
):
    paid = []
    runtime.register(tool("pay", handler=paid.append))
    runtime.guard(lambda call: None if paid else Ask("A new payee."))
    talk = format(palette := load(keep=["pay"]), agent)
    [pending] = await paused(talk, reply := talk.reply([("pay", {})]))
    stored = talk.tools.state()
    await talk.tools.answer(reply, {pending.id: True})
    talk.tools = format.tools_class(palette, agent, state=stored)
    assert await paused(talk, reply, {"a typo": "No."}) == [pending] and len(paid) == 1


async def test_calls_that_share_an_id_are_answered_one_by_one(load, agent, ran):
    session = Session(load(keep=["pay"]), agent)
    calls = [("call_0", "pay", {"cents": cents}) for cents in (1, 1000)]
    with pytest.raises(ApprovalNeeded) as pause:
        await session.answer(calls)
    small, large = pause.value.pending
    await session.answer(calls, {small.id: True, large.id: False})
    assert ran == [("pay", {"cents": 1})]


async def test_a_reply_that_was_stored_with_other_spaces_is_the_same_turn(load, agent, ran):
    session = Session(load(keep=["pay", "log"]), agent)
    with pytest.raises(ApprovalNeeded):
        await session.answer([("1", "log", '{"a": 1}'), ("2", "pay", '{"a": 1}')])
    await session.answer([("1", "log", '{"a":1}'), ("2", "pay", '{"a":1}')], {"2": True})
    assert [name for name, _ in ran] == ["log", "pay"]


async def test_the_pauses_of_sub_agents_pass_up(format):
    ran, store = [], spend_once()
    first, second = (delegation.worker(ran, store) for _ in range(2))
    talk = format(first, first.runtime.agents.create("first"))
    ann, bob = await paused(talk, reply := talk.reply([("delegate", {"to": "manager"})]))
    agent, state = second.runtime.agents.create("second"), talk.tools.state()
    tools = format.tools_class(second, agent, state=json.loads(json.dumps(state)))
    added = str(await tools.answer(reply, {ann.id: True, bob.id: "Too much."}))
    assert ran[2:] == ["refund by ann"]
    assert "refund by ann: done" in added
    assert "Too much." in added
