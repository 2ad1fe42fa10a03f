"""What earlier releases have stored. Never change these files.

`stored/1` was written by commit b3e0122, `stored/2` by a193eab, and `stored/3` by 2a93a83.
"""

import json

import pytest

from palette import Ask
from palette.code_mode import CodeMode
from tests.helpers import ROOT, tool
from tests.hosts.frameworks import Script, run_langchain, run_pydantic_ai
from tests.providers.formats import FORMATS, Gemini

UNLOCKED = ["send_mail", "crm.find", "bash"]


def stored(version, name):
    return (ROOT / "tests" / "stored" / str(version) / f"{name}.json").read_text("utf-8")


def without_search(declared):
    """The wording of `tool_search` is output, which any release may change."""
    functions = declared[0].get("function_declarations", declared)
    names = [each.get("function", each).get("name", "tool_search") for each in functions]
    return [
        name if name == "tool_search" else each for name, each in zip(names, functions, strict=True)
    ]


@pytest.fixture
def palette(runtime, load):
    runtime.register(tool("crm.find", "Look up a customer."))
    return load()


@pytest.mark.parametrize(
    ("version", "format"), [(v, f) for v in (1, 2) for f in FORMATS if (v, f) != (1, Gemini)]
)
async def test_a_request_becomes_a_state(runtime, palette, agent, version, format):
    request = json.loads(stored(version, f"request-{format.__name__.lower()}"))
    with CodeMode(runtime):
        talk = format(palette, agent, resume=request)
        if format.__name__ == "Anthropic":  # it had uploaded tools that nothing refers to
            history, sent = json.dumps(request["messages"]), talk.tools.declare()
            for each in request["tools"]:
                is_read = "defer_loading" not in each or f'"tool_name": "{each["name"]}"' in history
                assert each in sent or not is_read or each["name"] == "tool_search"
            request["tools"] = sent
        declared = request.get("config", request)["tools"]
        assert without_search(talk.tools.declare()) == without_search(declared)
        assert palette.unlocked(agent) == UNLOCKED
        assert "ran bash" in await talk.call("bash")


@pytest.mark.parametrize("format", FORMATS)
async def test_a_paused_turn_goes_on_and_runs_its_call_once(runtime, palette, format):
    turn, ran = json.loads(stored(2, f"turn-{format.__name__.lower()}")), []
    runtime.guard(lambda call: Ask("Run it?") if call.name == "resize" else None)
    runtime.signals.tool_called.connect(lambda _, call, result: ran.append(result.text))
    for id in ("first", "second"):
        tools = format.tools_class(palette, runtime.agents.create(id), state=turn["state"])
        assert "ran read" in str(await tools.answer(turn["reply"], {turn["pending"]["id"]: True}))
    assert ran[0] == "ran resize" and "used already" in ran[1] and len(ran) == 2


@pytest.mark.parametrize("format", FORMATS)
async def test_a_paused_turn_of_format_3_goes_on_below_its_tenant_alone(runtime, palette, format):
    turn = json.loads(stored(3, f"turn-{format.__name__.lower()}"))
    runtime.guard(lambda call: Ask("Run it?") if call.name == "resize" else None)
    for tenant in ("acme", "globex"):
        runtime.register(tool("ledger"), scope=runtime.agents.create(tenant))
    with pytest.raises(ValueError, match="tenant="):
        format.tools_class(palette, runtime.agents.create("other", "globex"), state=turn["state"])
    tools = format.tools_class(palette, runtime.agents.create("own", "acme"), state=turn["state"])
    added = str(await tools.answer(turn["reply"], {turn["pending"]["id"]: True}))
    assert "ran read" in added
    assert "ran resize" in added
    assert tools.state()["cut"] == turn["state"]["cut"]


@pytest.mark.parametrize(
    ("run", "name", "read"),
    [(run_pydantic_ai, "pydantic-ai", str), (run_langchain, "langchain", json.loads)],
)
async def test_a_frameworks_history_keeps_its_unlocks(palette, run, name, read):
    unlocked = []
    palette.signals.unlocked.connect(lambda _, agent, names: unlocked.extend(names))
    await run(palette, model := Script(("bash", {})), read(stored(1, f"history-{name}")))
    assert unlocked == UNLOCKED and model.steps[-1].result == "ran bash"
