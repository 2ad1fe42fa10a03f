import json

import pytest

from palette import Ask, Palette, Session
from palette.code_mode import CodeMode
from palette.providers import ApprovalNeeded
from tests.helpers import tool

EITHER = pytest.mark.parametrize("fixed", [False, True])


def request(session):
    return json.dumps([session.instructions, [dict(schema) for schema in session.schemas()]])


def stored(session):
    return json.loads(json.dumps(session.state(), sort_keys=True))


async def test_a_pending_call_has_its_real_name_and_runs_elsewhere_once_approved(runtime, load):
    palette, call = load(), {"name": "bash", "arguments": {"line": "ls"}}
    runtime.guard(lambda call: Ask("Sure?") if call.name == "bash" else None)
    first = Session(palette, runtime.agents.create("first"), fixed=True)
    await first.call("tool_search", {"query": "shell"})
    pending = (await first.call("tool_call", call, id="c1")).pending
    assert (pending.id, pending.name, pending.arguments) == ("c1", "bash", {"line": "ls"})
    second = Session(palette, runtime.agents.create("second"), fixed=True, state=stored(first))
    assert (await second.call("tool_call", call, approved=True)).text == "ran bash"


def test_resolve_gives_the_real_call_and_runs_nothing(runtime, load, agent):
    runtime.register(tool("crm.find", handler=lambda call: pytest.fail("it ran")))
    session = Session(load(keep=["crm.*"]), agent, fixed=True)
    assert session.resolve(session.schemas()[0].name, "{}") == ("crm.find", {})
    assert session.resolve("tool_call", {"name": "bash", "arguments": '{"a": 1}'}) == (
        "bash",
        {"a": 1},
    )
    assert session.resolve("tool_call", {"tool": "bash"}) == ("tool_call", {"tool": "bash"})


async def test_a_tool_call_that_was_not_declared_does_not_run(load, agent):
    session = Session(load(), agent)
    assert session.resolve("tool_call", {"name": "read"})[0] == "tool_call"
    assert (await session.call("tool_call", {"name": "read"})).error_code == "unknown_tool"


@EITHER
@pytest.mark.parametrize("same_agent", [False, True])
async def test_a_state_gives_the_same_unlocks_and_request(runtime, load, agent, fixed, same_agent):
    palette = load()
    with CodeMode(runtime):
        palette.unlock(agent, ["resize", "book_room"])
        session = Session(palette, agent, fixed)
        await session.call("tool_search", {"names": ["send_mail"]})
        palette.release(agent, ["resize"])
        session.schemas()
        await session.call("tool_search", {"names": ["bash", "resize"]})
        before = request(session), stored(session), palette.unlocked(agent)
        other = agent if same_agent else runtime.agents.create("other")
        again = Session(palette, other, fixed, stored(session))
        assert (request(again), stored(again), palette.unlocked(other)) == before


@EITHER
async def test_a_state_neither_grants_nor_names_what_is_forbidden(runtime, load, family, fixed):
    palette, (_, a, b) = load(), family
    runtime.register(tool("payroll", group="hr"), scope=a)
    palette.unlock(a, ["bash", "payroll"])
    runtime.restrict(b, deny=["bash"])
    session = Session(palette, b, fixed, stored(Session(palette, a, fixed)))
    assert not any(word in request(session) for word in ("bash", "payroll", "hr ("))
    assert {(await session.call(name)).error_code for name in ("bash", "payroll")} == {
        "unknown_tool"
    }


@pytest.mark.parametrize(
    ("state", "advice"),
    [({"version": 99}, "Upgrade"), ("{}", "Decode"), ({"version": 2, "unlocked": 1}, "damaged")],
)
def test_a_bad_state_is_a_clear_error(load, agent, state, advice):
    with pytest.raises(ValueError, match=advice):
        Session(load(), agent, state=state)


async def test_a_disposed_agent_runs_nothing_and_has_no_state(runtime, load, agent):
    session = Session(palette := load(), agent)
    agent.dispose()
    assert (await session.call("read")).error_code == "unknown_tool"
    with pytest.raises(ValueError, match="before that"):
        session.state()
    with pytest.raises(ValueError, match="not a living agent"):
        Session(palette, runtime.agents.get("agent"))


def names(session):
    return [schema.name for schema in session.schemas()]


def test_an_unlock_outlives_a_worker_that_lacks_its_tool(runtime, load, family):
    palette, (_, a, b) = load(share_with_ancestors=False), family
    with runtime.register(tool("crm.find")):
        palette.unlock(a, ["crm.find"])
        state = Session(palette, a).state()
    palette.unload()
    state = Session(palette, b, state=state).state()
    palette.load()
    runtime.register(tool("crm.find"))
    Session(palette, later := runtime.agents.create("later"), state=state)
    assert palette.unlocked(later) == ["crm.find"]


def test_what_the_host_unlocked_beforehand_is_kept_beside_a_state(runtime, load, agent):
    palette, later = load(), runtime.agents.create("later")
    palette.unlock(agent, ["bash"])
    palette.unlock(later, ["resize"])
    Session(palette, later, state=Session(palette, agent).state())
    assert palette.unlocked(later) == ["bash", "resize"]


def test_a_tool_that_came_late_keeps_its_place_in_a_growing_list(runtime, load, agent):
    palette = load(keep=["archive"])
    session = Session(palette, agent)
    first = names(session)
    runtime.register(tool("archive"))
    assert names(session) == [*first, "archive"]
    later = Session(palette, runtime.agents.create("later"), state=session.state())
    assert names(later) == [*first, "archive"]


async def test_encoded_names_and_keys_are_restored_inside_json_text(runtime, load, agent):
    inner = {"type": "object", "properties": {"a b": {"type": "integer"}}}
    parameters = {"type": "object", "properties": {"row": inner}}
    runtime.register(tool("crm.add", parameters=parameters, handler=lambda call: call.arguments))
    session = Session(load(keep=["crm.add"]), agent)
    [schema] = [each for each in session.schemas() if each.name.startswith("crm")]
    [key] = schema.parameters["properties"]["row"]["properties"]
    result = await session.call(schema.name, {"row": json.dumps({key: "1"})})
    assert result.value == {"row": {"a b": 1}}
    result = await session.call("tool_search", {"names": json.dumps([schema.name])})
    assert result.value["alreadyLoaded"] == ["crm.add"]


async def test_a_pending_approves_no_call_of_another_id_or_tool(runtime, load, agent):
    runtime.guard(lambda call: Ask("Sure?"))
    session = Session(load(), agent)
    pending = (await session.call("read", {}, "one")).pending
    assert (await session.call("read", {}, "two", pending)).pending.id == "two"
    assert (await session.call("tool_search", {}, "one", pending)).pending.name == "tool_search"
    assert (await session.call("read", {}, approved=pending)).text == "ran read"


def test_a_palette_that_is_not_loaded_is_reported_once(runtime, agent, caplog):
    palette = Palette(runtime)
    for _ in range(2):
        Session(palette, agent)
    assert caplog.text.count("not loaded") == 1


async def test_a_state_keeps_which_unlock_was_used_last(runtime, load, agent):
    session = Session(palette := load(max_unlocked=2), agent)
    palette.unlock(agent, ["bash", "resize"])
    await session.call("bash")
    later = Session(palette, runtime.agents.create("later"), state=session.state())
    assert later.schemas() == session.schemas()
    assert palette.search("later", names=["send_mail"]).released == ["resize"]


def test_a_state_omits_unlocks_that_a_child_shared_or_dropped(runtime, load, family):
    parent, child, _ = family
    (palette := load()).unlock(child, ["bash", "resize"])
    sessions = Session(palette, parent), Session(palette, child)
    for session in sessions:
        session.schemas()
    palette.release(child, ["resize"])
    top = runtime.agents.create("top")
    Session(palette, top, state=sessions[0].state())
    assert palette.unlocked(top) == []
    Session(palette, runtime.agents.create("below", top), state=sessions[1].state())
    assert palette.unlocked(top) == ["bash"]


async def test_a_name_that_only_looks_encoded_collides_with_no_other_tool(runtime, load, agent):
    runtime.register(tool("crm.find"))
    session = Session(palette := load(), agent)
    palette.unlock(agent, ["crm.find"])
    encoded = session.schemas()[-1].name
    runtime.register(tool(encoded))
    palette.unlock(agent, [encoded])
    results = [(await session.call(schema.name)).value for schema in session.schemas()[-2:]]
    assert results == ["ran crm.find", f"ran {encoded}"]


async def test_a_search_gives_the_new_schema_of_a_tool_that_has_changed(runtime, load, agent):
    with runtime.register(tool("pay", "In cents.")):
        (session := Session(load(keep=["pay"]), agent, fixed=True)).schemas()
    runtime.register(tool("pay", "In euros."))
    assert '"In euros."' in (await session.call("tool_search", {"names": ["pay"]})).text


async def test_a_custom_loop_gets_turns_and_their_approvals(runtime, load, agent):
    runtime.guard(lambda call: Ask("Sure?") if call.name == "bash" else None)
    session = Session(palette := load(), agent)
    calls = [("1", "bash", "{}"), ("2", "tool_search", {"names": ["bash"]})]
    with pytest.raises(ApprovalNeeded):
        await session.answer(calls)
    later = Session(palette, runtime.agents.create("later"), state=session.state())
    ran, found = await later.answer(calls, {"1": True})
    assert ran == {"id": "1", "text": "ran bash", "is_error": False} and found["id"] == "2"


async def test_half_an_emoji_in_the_arguments_is_an_error_result(load, agent):
    result = await Session(load(), agent).call("read", '{"path": "\ud83d"}')
    assert result.error_code == "invalid_arguments"


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("name", ["resize", "bash", "read"])
def test_a_resumed_session_names_no_tool_that_is_forbidden_before_its_first_request(
    runtime, load, agent, fixed, name
):
    (palette := load()).unlock(agent, ["bash"])
    first = Session(palette, agent, fixed)
    first.call_sync("tool_search", {"names": ["send_mail"]})
    session = Session(palette, runtime.agents.create("later"), fixed, first.state())
    runtime.restrict("later", deny=[name])
    assert name not in session.instructions.split()
    assert [s.name for s in session.schemas()] == [
        s.name for s in first.schemas() if s.name != name
    ]
    assert "send_mail" in palette.unlocked("later")
