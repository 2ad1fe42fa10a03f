"""A sub-agent's pause becomes the framework's own, and each answer reaches its request."""

import pickle

import pytest

from palette.testing.drivers.live import Scenario
from tests.delegation import worker
from tests.helpers import python, spend_once
from tests.hosts.script import FRAMEWORKS, Script, stack

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)

NOTES = ["note by ann", "note by bob"]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def play(framework, ran):
    """Plays each run in a runtime of its own."""
    shared = spend_once()

    def play(model, asks=("refund",), store=shared, **more):
        return stack(framework).play(Scenario(worker(ran, store, asks), model, **more))

    return play


def in_pauses(framework, answers):
    """LangChain asks about all the requests of a call at once, and the others one by one."""
    return [answers] if framework == "langchain" else answers


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("answers", [[True, False], [False, True]])
async def test_two_sub_agents_wait_three_levels_down(framework, play, ran, answers, stream):
    model = Script(("delegate", {"to": "manager"}))
    ending = await play(model, stream=stream)
    for answer in in_pauses(framework, answers):
        assert (ending.paused, sorted(ran)) == (True, NOTES)
        ending = await play(model, history=ending.history, approve=answer, stream=stream)
    paid = "refund by ann" if answers[0] else "refund by bob"
    assert (ending.paused, sorted(ran)) == (False, [*NOTES, paid])
    _, last = model.steps
    assert last.calls == [("delegate", {"to": "manager"})]
    assert f"{paid}: done" in last.result
    assert last.result.count("was denied:") == 1
    await play(later := Script(), history=ending.history)
    assert later.steps[0].calls == last.calls


async def test_an_approved_delegation_pauses_as_often_as_its_sub_agent(play, ran):
    model, asks = Script(("delegate", {"to": "twice"})), ("delegate", "refund")
    ending = await play(model, asks)
    for so_far in ([], [], ["refund by first", "note by twice"]):
        assert (ending.paused, ran) == (True, so_far)
        ending = await play(model, asks, history=ending.history, approve=True)
    assert (ending.paused, ran[2:]) == (False, ["refund by second"])


@pytest.mark.parametrize("call", [("delegate", {"to": "ann"}), ("refund", {"by": "ann"})])
@pytest.mark.parametrize(("first", "second"), [(True, True), (True, False), (False, True)])
async def test_a_second_answer_from_the_same_history_runs_nothing(play, ran, call, first, second):
    history = (await play(Script(call))).history
    await play(Script(), history=history, approve=first)
    await play(model := Script(), history=history, approve=second)
    assert ran.count("refund by ann") == first
    assert "used already" in model.steps[-1].result


@pytest.mark.parametrize("call", [("delegate", {"to": "ann"}), ("refund", {"by": "ann"})])
async def test_without_a_store_another_runtime_raises_and_loses_nothing(play, ran, call):
    history = (await play(Script(call), store=None)).history
    with pytest.raises(Exception, match="spend_approval"):
        await play(Script(), store=None, history=history, approve=True)
    assert "refund by ann" not in ran
    await play(Script(), history=history, approve=True)
    assert ran.count("refund by ann") == 1


RESUME = """
import asyncio, pickle, sys
from palette.testing.drivers.live import Scenario
from tests.delegation import worker
from tests.helpers import spend_once
from tests.hosts.script import Script, stack
framework, history, answers = pickle.loads(bytes.fromhex(sys.stdin.read()))
palette = worker(ran := [], spend_once())
for answer in answers:
    scenario = Scenario(palette, Script(), history=history, approve=answer)
    history, paused = asyncio.run(stack(framework).play(scenario))
print(ran, paused)
"""


@pytest.mark.slow
async def test_a_new_process_takes_the_answers(framework, play):
    history = (await play(Script(("delegate", {"to": "manager"})))).history
    given = pickle.dumps((framework, history, in_pauses(framework, [False, True])))
    run = python("-c", RESUME, input=given.hex())
    assert run.stdout == "['refund by bob'] False\n", run.stderr


async def test_answers_that_the_store_has_lost_are_asked_for_again(framework, play, ran):
    def away(key):
        raise ConnectionError("The store is away.")

    ending = await play(model := Script(("delegate", {"to": "manager"})))
    for answer in in_pauses(framework, [True, True]):
        ending = await play(model, store=away, history=ending.history, approve=answer)
    assert (ending.paused, sorted(ran)) == (True, NOTES)
    ending = await play(model, history=ending.history, approve=False)
    assert not ending.paused and "refund by ann" not in ran
