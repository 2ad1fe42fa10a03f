"""A call beside its search, a small model, and the settings that change what a model reads."""

import pytest

from palette import PaletteConfig, Session
from palette.code_mode import CodeMode
from palette.providers import ChatTools
from tests.helpers import sees, tool


@pytest.fixture
def ran(runtime):
    ran = []
    for name, hints in (("find", {"readOnlyHint": True}), ("drop", None)):
        about = f"{name.title()} a customer."
        handler = lambda call: ran.append(call.name)  # noqa: E731
        runtime.register(tool(f"mcp__crm__{name}", about, handler, annotations=hints))
    return ran


@pytest.mark.parametrize("fixed", [False, True])
def test_the_catalog_invites_a_first_call_where_tool_call_is_listed(load, agent, fixed):
    assert ("same turn" in Session(load(), agent, fixed).instructions) == fixed


@pytest.mark.parametrize("enforce", [True, False])
async def test_a_read_runs_beside_its_search_and_a_change_in_the_next_turn(
    load, agent, ran, enforce
):
    session = Session(load(enforce=enforce), agent, fixed=True)
    calls = [("2", "tool_call", {"name": "crm.find"}), ("3", "tool_call", {"name": "drop"})]
    search = ("1", "tool_search", {"names": ["crm.find", "drop"]})
    found, _, held = await session.answer([search, *calls])
    assert ran == ["mcp__crm__find"]
    assert ("Drop a customer." in found["text"], "call it again" in held["text"]) == (True, True)
    await session.answer([search, calls[1]])
    assert ran[1:] == ["mcp__crm__drop"]


def test_a_short_name_that_two_tools_share_runs_neither(runtime, load, agent, ran):
    runtime.register(tool("mcp__wiki__find"))
    (palette := load()).unlock(agent, ["find"])
    assert Session(palette, agent, True).call_sync("tool_call", {"name": "find"}).is_error


def test_a_small_model_starts_with_the_tools_that_its_message_finds(load, agent):
    tools = ChatTools(palette := load(), agent, small_model=True)
    palette.signals.searched.connect(lambda *_, **__: pytest.fail("A journal would store it."))
    messages = [{"role": "user", "content": [{"type": "text", "text": "Scale this image."}]}]
    declared = {each["function"]["name"]: each["function"] for each in tools.declare(messages)}
    assert [*declared] == ["read", "tool_search", "resize"]
    assert [*declared["tool_search"]["parameters"]["properties"]] == ["query"]
    assert "bash" not in tools.instructions
    tools.declare([*messages, {"role": "user", "content": f"{'Well. ' * 500}Reserve a room."}])
    assert palette.unlocked(agent) == ["resize", "book_room"]


def test_a_small_model_is_given_only_advice_that_it_can_follow(load, agent):
    session = Session(load(), agent, small_model=True)
    assert '{"query": "bash"}' in session.call_sync("bash").text
    assert "`names`" not in session.call_sync("tool_search", {"query": "bash"}).text
    assert not session.call_sync("bash").is_error


def test_a_small_model_cannot_have_a_fixed_list(load, agent):
    with pytest.raises(ValueError, match="Leave fixed= out"):
        Session(load(), agent, fixed=True, small_model=True)


@pytest.mark.parametrize("fixed", [False, True])
def test_the_model_never_reads_tool_search_if_that_has_another_name(runtime, load, agent, fixed):
    called = []
    runtime.signals.tool_called.connect(lambda _, call, result: called.append(call.name))
    palette = load(search_name="find_tools")
    with CodeMode(runtime):
        session = Session(palette, agent, fixed)
        refusal = session.call_sync("bash").text
        program = session.call_sync("run_code", {"code": "await tools.find_tools(query='room')"})
        found = session.call_sync("find_tools", {"query": "shell"}).text
        read = f"{session.instructions} {session.schemas()} {refusal} {found} {program.text}"
    assert "find_tools" in refusal
    assert "tool_search" not in read + str(sees(runtime, agent))
    assert palette.unlocked(agent) == ["book_room", "bash"]
    assert called.count("tool_search") == 2


def test_the_search_cannot_take_the_name_of_a_tool(runtime, load, agent):
    with pytest.raises(ValueError, match="Pick another"):
        (palette := load()).reload(PaletteConfig(search_name="bash"))
    palette.reload(PaletteConfig(search_name="later"))
    runtime.register(tool("later", always_visible=True))
    session = Session(palette, agent)
    own, search = sorted(session.schemas(), key=lambda each: each.name == "later")
    assert session.call_sync(own.name).value == "ran later"
    assert not session.call_sync(search.name, {"names": ["bash"]}).is_error


@pytest.mark.parametrize(
    ("budget", "line"),
    [(16_000, "crm (Our customers.): drop find"), (0, "crm (2; Our customers.)")],
)
def test_the_catalog_says_what_a_group_is_for(runtime, load, agent, ran, budget, line):
    palette = load(groups={"CRM": "Our\ncustomers."}, max_catalog_bytes=budget)
    assert line in palette.catalog(agent).splitlines()
    runtime.restrict(agent, deny=["crm"])
    assert "customers" not in palette.catalog(agent)
