"""Searches as weak and strict models write them: near misses, groups, and every parameter."""

import pytest

from tests.helpers import runtime_with, tool

CRM = ["mcp__crm__drop_lead", "mcp__crm__find_lead"]


@pytest.fixture
def runtime():
    described = {
        "read": "Read a file.",
        "refund": "Pay a customer back.",
        "find_order": "Look an order up.",
        "mcp__wiki__wiki_delete_page": "Remove a page.",
        "mcp__cache__delete": "Delete a key.",
    }
    shop = [f"mcp__big-shop__report_{number}" for number in range(12)]
    return runtime_with(*(tool(*each) for each in described.items()), *map(tool, CRM + shop))


def search(agent, **arguments):
    return agent.execute_sync("tool_search", arguments)


@pytest.mark.parametrize("guess", ["delete_wiki_page", "wiki.deletePages", "wiki_delte_page"])
@pytest.mark.parametrize("more", [{}, {"query": "delete", "limit": 1}])
def test_the_words_of_an_unknown_name_load_the_nearest_tool(load, agent, guess, more):
    palette = load()
    assert f"No tool is named: {guess}" in search(agent, names=[guess], **more).text
    assert "mcp__wiki__wiki_delete_page" in palette.unlocked(agent)


def test_an_unknown_name_that_is_like_no_tool_loads_none(load, agent):
    assert load().search(agent, names=["mcp__teleport"]).newly_unlocked == []


@pytest.mark.parametrize(
    "arguments",
    [{"names": [each]} for each in ("crm", "mcp__crm", "crm.*", "*_lead")] + [{"query": "crm.*"}],
)
def test_a_small_group_or_pattern_loads(load, agent, arguments):
    assert load().search(agent, **arguments).newly_unlocked == CRM


@pytest.mark.parametrize("name", ["big_shop", "report_*"])
def test_a_large_group_or_pattern_is_listed_without_its_forbidden_tools(runtime, load, agent, name):
    runtime.restrict(agent, deny=["report_3"])
    result = load().search(agent, names=[name, "refund"])
    assert (result.newly_unlocked, len(result.related)) == (["refund"], 11)
    assert "report_3" not in result.text


@pytest.mark.parametrize(
    "arguments",
    [
        {"names": ["find_order"], "query": "pay a customer back"},
        {"query": "pay back after find_order"},
        {"names": CRM, "query": "pay a customer back", "limit": 1},
    ],
)
def test_a_query_is_answered_whatever_else_the_search_names(load, agent, arguments):
    (palette := load()).unlock(agent, ["find_order"])
    search(agent, **arguments)
    assert "refund" in palette.unlocked(agent)


def test_a_model_may_fill_in_every_parameter(runtime, load, agent):
    palette = load()
    assert [*runtime.get("tool_search").parameters["properties"]] == ["names", "query", "unlock"]
    search(agent, names=["refund"], query="-", unlock=True, limit=1)
    search(agent, names=[""], query="look an order up", unlock=None)
    assert palette.unlocked(agent)[:2] == ["refund", "find_order"]


def test_advice_holds_nothing_that_leads_to_the_same_result(load, agent):
    load()
    assert "with `unlock` true" in search(agent, names=["refund"], unlock=False).text
    assert not any(map(str.isdigit, search(agent, query="teleport").text))
