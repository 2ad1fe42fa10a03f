import json

import pytest

from palette import PaletteConfig, Session
from palette.search.semantic import SemanticRanker
from palette.session import wire_name
from tests.helpers import found, tool
from tests.providers.formats import FORMATS, Anthropic, Responses
from tests.providers.server import Provider

WARNING = (
    "⚠️ Guardrails:\n  1. Warning: This tool changes data. Use it with care.\n\n🎯 Purpose:\n  1."
)


@pytest.fixture(autouse=True)
def crm(runtime):
    for number in range(30):
        text = f"{WARNING} Edits lead number {number}. {'More words. ' * 60}"
        runtime.register(tool(f"mcp__crm__lead{number:02}", text))


def related(result):
    return [each.name for each in result.related]


@pytest.mark.parametrize(("budget", "loaded"), [(1, 1), (2000, 2), (10**6, 8)])
def test_the_best_are_loaded_while_they_fit_and_the_next_are_listed(load, agent, budget, loaded):
    palette = load(max_load_bytes=budget, max_catalog_bytes=0)
    result = palette.search(agent, "edit lead")
    assert palette.unlocked(agent) == found(result) and len(result.matches) == loaded
    assert len({*found(result), *related(result)}) == 30
    assert palette.search(agent, names=related(result)[-1:]).newly_unlocked == related(result)[-1:]


def test_a_query_lists_eight_further_tools_that_the_catalog_names_anyway(load, agent):
    assert len(load().search(agent, "edit lead").related) == 8


@pytest.mark.parametrize("key", ["limit", "max_results"])
@pytest.mark.parametrize(("asked", "loaded"), [(3, 3), ("3", 3), (50, 8), (0, 8), (None, 8)])
def test_the_models_own_limit_holds_within_max_results(load, agent, key, asked, loaded):
    load(max_load_bytes=10**6)
    value = agent.execute_sync("tool_search", {"query": "edit lead", key: asked}).value
    assert len(value["newlyUnlocked"]) == loaded
    assert ("related" in value) is (loaded == 8)


@pytest.mark.parametrize("fixed", [False, True])
async def test_unknown_words_lead_a_poor_result_and_are_left_out_of_a_good_one(load, agent, fixed):
    session = Session(load(), agent, fixed)
    poor = await session.call("tool_search", {"query": "reserve flight"})
    good = await session.call("tool_search", {"query": "run shell command quickly"})
    assert poor.text.startswith("No tool mentions: flight.")
    assert poor.text.count("No tool mentions") == 1
    assert "bash" in good.text
    assert "No tool mentions" not in good.text


def test_named_tools_load_whatever_they_cost(load, agent):
    result = load(max_load_bytes=1).search(agent, "email", ["lead01", "lead02"])
    assert result.newly_unlocked == ["mcp__crm__lead01", "mcp__crm__lead02", "send_mail"]


def test_without_a_budget_a_search_loads_max_results(load, agent):
    load(max_load_bytes=None)
    value = agent.execute_sync("tool_search", {"query": "crm qqq"}).value
    assert len(value["newlyUnlocked"]) == 8 and value.keys().isdisjoint({"related", "unmentioned"})


def test_a_groups_name_lists_it_without_boilerplate_or_forbidden_tools(runtime, load, agent):
    palette = load(max_load_bytes=2000)
    runtime.restrict(agent, deny=["*lead00"])
    value = agent.execute_sync("tool_search", {"query": "CRM"}).value
    assert value["related"][0] == {"name": "mcp__crm__lead01", "description": "Edits lead number 1"}
    assert len(value["related"]) == 29 and palette.unlocked(agent) == []


@pytest.mark.parametrize("format", FORMATS)
async def test_the_list_reaches_the_model_if_the_result_has_room_for_text(load, agent, format):
    with Provider() as provider:
        talk = format(load(max_load_bytes=1), agent, provider)
        await talk.turn(("tool_search", {"query": "lead zebra"}), ("read", {}))
        await talk.turn()
    history = json.dumps(talk.history)
    has_room = format not in (Anthropic, Responses)
    assert ("Edits lead number 5" in history, "No tool mentions" in history) == (has_room, has_room)


async def test_a_fixed_list_resends_only_the_best_already_loaded_matches(load, agent):
    palette = load(max_load_bytes=1)
    session = Session(palette, agent, fixed=True)
    session.schemas()
    palette.unlock(agent, [f"lead{number:02}" for number in range(6)])
    text = (await session.call("tool_search", {"query": "edit lead"})).text
    assert text.count('"parameters"') == 1 and "Loaded earlier" in text


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("please deliver 3 emails", []),
        ("Größe ändern image", ["Größe", "ändern"]),
        ("查询天气 image", ["查询天气"]),
        ("shell image", ["shell"]),
    ],
)
def test_a_result_says_which_words_no_permitted_tool_mentions(runtime, load, agent, query, words):
    runtime.restrict(agent, deny=["bash"])
    result = load().search(agent, query)
    assert result.unmentioned == words
    assert (f"No tool mentions: {', '.join(words)}" in result.text) is bool(words)


def by_letters(texts):
    return [[text.count(letter) for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts]


@pytest.mark.parametrize("ranker", [lambda: "lexical", lambda: SemanticRanker(by_letters)])
def test_hints_are_searched_but_not_shown_and_never_outrank_a_name(runtime, load, agent, ranker):
    runtime.register(tool("crop", hints=["trim a photo"]))
    runtime.register(tool("book_flight", "Reserve a seat."))
    stuffed = {f"mcp__crm__lead{number:02}": ["book flight"] * 3 for number in range(30)}
    palette = load(ranker=ranker(), hints={"bash": ["open a terminal"], "absent": ["x"], **stuffed})
    for query, best in {
        "trim photo": "crop",
        "terminal": "bash",
        "book flight": "book_flight",
    }.items():
        assert found(palette.search(agent, query, unlock=False))[0] == best
    shown = palette.search(agent, names=["crop", "bash"]).text + str(runtime.schemas(agent))
    assert "photo" not in shown and "terminal" not in shown


def test_a_reload_changes_the_hints(load, agent):
    palette = load(hints={"bash": ["terminal"]})
    assert found(palette.search(agent, "terminal", unlock=False)) == ["bash"]
    palette.reload(PaletteConfig(hints={"resize": ["terminal"]}))
    assert found(palette.search(agent, "terminal", unlock=False)) == ["resize"]


def test_a_search_whose_best_match_is_loaded_says_so_first_and_loads_nothing(load, agent):
    palette = load()
    first, again = (palette.search(agent, "edit lead number 7") for _ in range(2))
    assert 1 <= len(first.newly_unlocked) <= 3 and again.newly_unlocked == [] and again.related
    assert again.text.startswith(f"Already loaded, so call directly: {first.newly_unlocked[0]}")
    assert again.wanted_again == first.newly_unlocked


@pytest.fixture
def services(runtime):
    runtime.register(tool("mcp__ledger__query", "Read rows."))
    runtime.register(tool("mcp__wiki__run_sql_query", "Run a SQL query."))
    runtime.register(tool("mcp__wiki__open_page", "Open a page at a given time."))
    runtime.register(tool("mcp__time__now", "Tell the hour."))


@pytest.mark.parametrize(
    ("query", "loaded"),
    [
        ("ledger run sql query", "mcp__ledger__query"),
        ("open page time", "mcp__wiki__open_page"),  # an ordinary word names no service
        ("ledger", "mcp__ledger__query"),
    ],
)
def test_a_query_that_names_a_service_loads_from_it(load, agent, services, query, loaded):
    assert load(max_load_bytes=150).search(agent, query).newly_unlocked == [loaded]


@pytest.mark.parametrize("budget", [None, 2500])
def test_a_plus_word_requires_a_service_or_a_part_of_the_name(load, agent, services, budget):
    palette = load(max_load_bytes=budget)
    for query, names in {
        "+ledger run sql query": ["mcp__ledger__query"],
        "query +SQL": ["mcp__wiki__run_sql_query"],
        "+absent query": [],
    }.items():
        result = palette.search(agent, query, unlock=False)
        assert [*found(result), *related(result)] == names


async def test_select_is_a_list_of_names_however_long(runtime, load, agent):
    runtime.register(tool("dotted.name"))
    session = Session(palette := load(), agent)
    names = [f"mcp__crm__lead{number:02}" for number in range(30)]
    query = f"select:{', '.join(names)},absent,{wire_name('dotted.name')}"
    assert "No tool is named: absent" in (await session.call("tool_search", {"query": query})).text
    assert palette.unlocked(agent) == [*names, "dotted.name"]


def test_a_definition_leaves_out_what_tells_the_model_nothing():
    used = {"title": "Box", "properties": {"in": {"$ref": "#/$defs/a~1b"}}}
    kept = {"title": {"title": "Headline"}, "box": {"$ref": "#/$defs/Box"}}
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Arguments",
        "properties": {**kept, "user_id": {"title": "User Id"}},
        "$defs": {"Box": used, "a/b": {}, "Unused": {"$ref": "#/$defs/Unused"}},
    }
    assert tool("pack", parameters=schema).declaration().parameters == {
        "properties": {**kept, "user_id": {}},
        "$defs": {"Box": {"properties": used["properties"]}, "a/b": {}},
    }


def test_a_boost_raises_a_permitted_tool_and_needs_1_to_take_first_place(runtime, load, agent):
    palette = load(max_load_bytes=None)
    runtime.restrict(agent, deny=["bash"])

    def search(query="image", **boosts):
        with palette.boost(lambda agent, query: boosts):
            return found(palette.search(agent, query, unlock=False))

    assert search(send_mail=0.9, bash=5, absent=5) == ["resize", "send_mail"]
    assert search(send_mail=1.5) == ["send_mail", "resize"]
    assert search("resize", send_mail=1.5)[0] == "resize" and search() == ["resize"]
