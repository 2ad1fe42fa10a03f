"""The frameworks' histories of formats 2 to 4, with a fixed list. Never change the files."""

import base64
import json
import pickle

import pytest

from palette import Ask
from palette.testing.drivers.live import Scenario
from tests.helpers import CATALOGUE, ROOT, runtime_with, spend_once, tool
from tests.hosts.script import FRAMEWORKS, ROUTES, Script, stack


def decoded(value):
    """A LangGraph checkpoint holds bytes, and has tuples for keys."""
    match value:
        case {"bytes": data}:
            return base64.b64decode(data)
        case {"items": items}:
            return {decoded(key): decoded(item) for key, item in items}
    return (*map(decoded, value),) if isinstance(value, list) else value


def history(version, kind, framework):
    text = (ROOT / f"tests/stored/{version}/{kind}-{framework.replace('_', '-')}.json").read_text()
    stored = json.loads(text)
    if framework == "strands":
        from strands.types._snapshot import Snapshot

        return pickle.dumps((Snapshot.from_dict(stored[0]), stored[1]))
    if framework == "pydantic_ai":
        return json.dumps(stored[0]), stored[1]
    return pickle.dumps(decoded(stored)) if framework == "langchain" else text


@pytest.fixture
def runtime():
    """Other processes made these requests, so answering them takes a store."""
    return runtime_with(*(tool(*each) for each in CATALOGUE.items()), spend_approval=spend_once())


@pytest.fixture(params=[2, 3, 4])
def version(request):
    return request.param


@pytest.fixture(params=FRAMEWORKS)
def play(request, runtime, load, version):
    runtime.register(tool("crm.find"))
    runtime.guard(lambda call: Ask("Run it?") if call.name == "resize" else None)
    runtime.register(tool("ledger"), scope=runtime.agents.create("acme"))
    palette, framework = load(), request.param

    def play(kind, model, **more):
        stored = more.pop("history", None) or history(version, kind, framework)
        settings = {"fixed": True, "parent": "acme" if version > 2 else None}
        scenario = Scenario(palette, model, settings=settings, history=stored, **more)
        return stack(framework).play(scenario)

    return play


async def test_a_history_keeps_its_unlocks_and_the_models_original_calls(play):
    await play("history", model := Script(ROUTES["tool_call"]("crm.find")))
    assert model.steps[-1].result == "ran crm.find"
    assert model.steps[0].calls[-1] == ROUTES["tool_call"]("bash")


@pytest.mark.parametrize("approve", [True, False])
async def test_a_paused_run_resumes(play, version, approve):
    ending = await play("paused", model := Script(), approve=approve)
    if version == 2 and approve and model.steps[-1].result != "ran resize":
        # Its record does not say what was shown, so the call is made and asked about again.
        assert "Call it again" in model.steps[-1].result
        again = await play("paused", Script(ROUTES["tool_call"]("resize")), history=ending.history)
        ending = await play("paused", model, approve=True, history=again.history)
    assert (model.steps[-1].result == "ran resize", ending.paused) == (approve, False)
