"""The files in `stored/` were written by commit b3e0122, in format version 1. Never change them."""

import json

import pytest

from palette.code_mode import CodeMode
from tests.helpers import ROOT, tool
from tests.hosts.frameworks import Script, run_langchain, run_pydantic_ai
from tests.providers.formats import Anthropic, Chat, FixedChat, Responses

UNLOCKED = ["send_mail", "crm.find", "bash"]


def stored(name):
    return (ROOT / "tests" / "stored" / f"{name}.json").read_text("utf-8")


@pytest.fixture
def palette(runtime, load):
    runtime.register(tool("crm.find", "Look up a customer."))
    return load()


@pytest.mark.parametrize("format", [Chat, FixedChat, Anthropic, Responses])
async def test_a_request_resumes_and_goes_on_as_a_state(runtime, palette, agent, format):
    request = json.loads(stored(f"request-{format.__name__.lower()}"))
    with CodeMode(runtime):
        talk = format(palette, agent, resume=request)
        assert talk.request() == request
        assert palette.unlocked(agent) == UNLOCKED
        assert "ran bash" in await talk.call("bash")
        later = format.tools_class(
            palette, runtime.agents.create("later"), state=talk.tools.state()
        )
        assert later.declare() == request["tools"]
    assert palette.unlocked("later") == UNLOCKED


@pytest.mark.parametrize(
    ("run", "name", "read"),
    [(run_pydantic_ai, "pydantic-ai", str), (run_langchain, "langchain", json.loads)],
)
async def test_a_frameworks_history_keeps_its_unlocks(palette, run, name, read):
    unlocked = []
    palette.signals.unlocked.connect(lambda _, agent, names: unlocked.extend(names))
    await run(palette, model := Script(("bash", {})), read(stored(f"history-{name}")))
    assert unlocked == UNLOCKED and model.steps[-1].result == "ran bash"
