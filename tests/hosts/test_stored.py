"""The frameworks' histories that a193eab has stored, with a fixed list. Never change the files."""

import base64
import json
import pickle

import pytest

from palette import Ask
from palette.testing.drivers.live import Scenario
from tests.helpers import ROOT, tool
from tests.hosts.script import FRAMEWORKS, ROUTES, Script, stack


def decoded(value):
    """A LangGraph checkpoint holds bytes, and has tuples for keys."""
    match value:
        case {"bytes": data}:
            return base64.b64decode(data)
        case {"items": items}:
            return {decoded(key): decoded(item) for key, item in items}
    return (*map(decoded, value),) if isinstance(value, list) else value


def history(kind, framework):
    text = (ROOT / "tests/stored/2" / f"{kind}-{framework.replace('_', '-')}.json").read_text()
    stored = json.loads(text)
    if framework == "strands":
        from strands.types._snapshot import Snapshot

        return pickle.dumps((Snapshot.from_dict(stored[0]), stored[1]))
    if framework == "pydantic_ai":
        return json.dumps(stored[0]), stored[1]
    return pickle.dumps(decoded(stored)) if framework == "langchain" else text


@pytest.fixture(params=FRAMEWORKS)
def play(request, runtime, load):
    runtime.register(tool("crm.find"))
    runtime.guard(lambda call: Ask("Run it?") if call.name == "resize" else None)
    palette, framework = load(), request.param

    def play(kind, model, **more):
        stored = history(kind, framework)
        scenario = Scenario(palette, model, settings={"fixed": True}, history=stored, **more)
        return stack(framework).play(scenario)

    return play


async def test_a_history_keeps_its_unlocks_and_its_words(play):
    await play("history", model := Script(ROUTES["tool_call"]("crm.find")))
    assert model.steps[-1].result == "ran crm.find"
    assert model.steps[0].calls[-1] == ROUTES["tool_call"]("bash")


@pytest.mark.parametrize("approve", [True, False])
async def test_a_paused_run_goes_on(play, approve):
    ending = await play("paused", model := Script(), approve=approve)
    assert (model.steps[-1].result == "ran resize", ending.paused) == (approve, False)
