"""What earlier releases have stored. Never change these files.

`stored/1` was written by commit b3e0122, `stored/2` by a193eab, `stored/3` by 2a93a83,
and `stored/4` by e90fb44.
"""

import json

import pytest

from palette import Ask, Pending, Session
from palette.code_mode import CodeMode
from tests.helpers import CATALOGUE, ROOT, runtime_with, spend_once, tool
from tests.hosts.frameworks import Script, run_langchain, run_pydantic_ai
from tests.providers.formats import FORMATS, Gemini

OWN_TOOLS = ("tool_search", "tool_call", "run_code")
UNLOCKED = ["send_mail", "crm.find", "bash"]


def stored(version, name):
    return (ROOT / "tests" / "stored" / str(version) / f"{name}.json").read_text("utf-8")


def without_search(declared):
    """The definitions of the palette's own tools are output, which any release may change."""
    functions = declared[0].get("function_declarations", declared)
    names = [each.get("function", each).get("name", "tool_search") for each in functions]
    return [
        name if name in OWN_TOOLS else each for name, each in zip(names, functions, strict=True)
    ]


@pytest.fixture
def runtime():
    """Other processes made these requests, so answering them takes a store."""
    return runtime_with(*(tool(*each) for each in CATALOGUE.items()), spend_approval=spend_once())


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
                assert each in sent or not is_read or each["name"] in OWN_TOOLS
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


@pytest.mark.parametrize("format", FORMATS)
async def test_a_state_and_a_paused_turn_of_format_4_go_on(runtime, palette, format):
    kind, create = format.__name__.lower(), runtime.agents.create
    state, turn = (json.loads(stored(4, f"{each}-{kind}")) for each in ("state", "turn"))
    runtime.register(tool("dump"))
    runtime.guard(lambda call: Ask("Run it?") if call.name == "resize" else None)
    format.tools_class(palette, create("idle"), state=state)
    assert palette.unlocked("idle") == ["resize", "dump"]
    with pytest.raises(ValueError, match="tenant="):
        format.tools_class(palette, create("other", tenant="globex"), state=turn["state"])
    for id, expected in (("first", "ran resize"), ("second", "used already")):
        tools = format.tools_class(palette, create(id, tenant="acme"), state=turn["state"])
        added = str(await tools.answer(turn["reply"], {turn["pending"]["id"]: True}))
        assert "ran read" in added
        assert expected in added


async def test_an_interrupted_call_of_format_4_does_not_run_again(runtime, palette):
    runtime.register(tool("pay"))
    state = json.loads(stored(4, "state-interrupted"))
    session = Session(palette, runtime.agents.create("chat", tenant="acme"), state=state)
    [result] = await session.answer([("c1", "pay", {})], {"c1": True})
    assert "outcome is unknown" in result["text"]


@pytest.mark.parametrize(
    ("version", "kind", "place"),
    [
        (3, "below", {"parent": "acme"}),
        (4, "root", {}),
        (4, "below", {"parent": "acme"}),
        (4, "named", {"tenant": "acme"}),
    ],
)
async def test_a_stored_request_approves_its_call_once_under_its_old_key(version, kind, place):
    documents = json.loads(stored(version, "pending" if version == 4 else "turn-chat"))
    fields, keys = documents[kind if version == 4 else "pending"], []
    runtime = runtime_with(tool("resize"), spend_approval=lambda key: not keys.append(key))
    runtime.guard(lambda call: Ask("Run it?"))
    for tenant in ("acme", "globex"):
        runtime.register(tool("ledger"), scope=runtime.agents.create(tenant))
    pending = Pending.model_validate_json(Pending.model_validate(fields).model_dump_json())
    other, own = runtime.agents.create("other", "globex"), runtime.agents.create("own", **place)
    results = [
        await agent.execute("resize", pending.arguments, approved=pending)
        for agent in (other, own, own)
    ]
    assert [result.is_error for result in results] == [True, False, True]
    assert keys == [fields["nonce"]]


async def test_a_request_of_format_2_opens_and_is_asked_again(runtime):
    runtime.guard(lambda call: Ask("Run it?"))
    pending = Pending.model_validate(json.loads(stored(2, "turn-chat"))["pending"])
    assert (await runtime.execute("resize", approved=pending)).pending.id == pending.id


@pytest.mark.parametrize(
    ("run", "name", "read"),
    [(run_pydantic_ai, "pydantic-ai", str), (run_langchain, "langchain", json.loads)],
)
async def test_a_frameworks_history_keeps_its_unlocks(palette, run, name, read):
    unlocked = []
    palette.signals.unlocked.connect(lambda _, agent, names: unlocked.extend(names))
    await run(palette, model := Script(("bash", {})), read(stored(1, f"history-{name}")))
    assert unlocked == UNLOCKED and model.steps[-1].result == "ran bash"
