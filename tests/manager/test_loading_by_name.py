"""A model loads tools by the names that the catalog shows, however it spells them."""

import json
import re

import pytest

from palette import Session
from tests.helpers import tool

MERGE = "mcp__code-host__merge_request"


@pytest.fixture
def palette(runtime, load):
    runtime.register(tool(MERGE, "Merge a request."))
    runtime.register(tool("mcp__code-host__merge_request_later", "Merge a request later."))
    return load()


@pytest.mark.parametrize(
    "name",
    [
        MERGE,
        "merge_request",
        "MergeRequest",
        "merge-request",
        "code-host.merge_request",
        "code_host__merge_request",
        "code-host: merge_request",
        "code-host/merge_request",
        "mcp_code_host_merge_request",
        "functions.merge_request",
        "default_api:code-host.merge_request",
        " `merge_request()` ",
    ],
)
def test_any_usual_spelling_loads_that_tool_and_lists_no_other(palette, agent, name):
    result = palette.search(agent, names=[name])
    assert result.newly_unlocked == [MERGE]
    assert result.text == f"Loaded, and ready to call: {MERGE}."


@pytest.mark.parametrize(
    "arguments",
    [
        {"names": "bash, other.resize"},
        {"names": "bash resize"},
        {"names": '["bash", "resize"]'},
        {"name": ["bash", "resize"]},
        {"query": "select:bash,resize"},
    ],
)
async def test_names_need_not_be_a_list(palette, agent, arguments):
    await Session(palette, agent).call("tool_search", arguments)
    assert palette.unlocked(agent) == ["bash", "resize"]


def test_every_named_tool_loads_whatever_max_results_is(load, agent):
    names = ["book_room", "send_mail", "post_message"]
    assert load(max_results=1).search(agent, names=names).newly_unlocked == names


def test_a_name_that_fits_many_tools_loads_max_results_and_names_the_rest(runtime, load, agent):
    names = [f"mcp__{server}__find" for server in "abc"]
    for name in names:
        runtime.register(tool(name))
    palette = load(max_results=2)
    result = palette.search(agent, names=["find"])
    assert (result.newly_unlocked, result.left_out) == (names[:2], names[2:])
    assert palette.search(agent, names=["find"]).newly_unlocked == names[2:]


def test_the_exact_spelling_wins_over_a_similar_one(runtime, load, agent):
    for name in ("mcp__a__get_user", "mcp__b__getUser"):
        runtime.register(tool(name))
    assert load().search(agent, names=["getUser"]).newly_unlocked == ["mcp__b__getUser"]


def test_no_spelling_reaches_a_forbidden_tool(runtime, palette, agent):
    runtime.restrict(agent, deny=["merge_request"])
    result = palette.search(agent, names=["code-host.mergeRequest"])
    assert result.unknown == ["code-host.mergeRequest"]
    assert result.newly_unlocked == ["mcp__code-host__merge_request_later"]


@pytest.mark.parametrize("called", [MERGE, "merge_request", "code-host.merge_request"])
async def test_a_call_before_loading_is_told_the_one_search_that_it_needs(palette, agent, called):
    session = Session(palette, agent)
    refusal = await session.call(called)
    await session.call("tool_search", json.loads(re.search(r"\{.*?\}", refusal.text)[0]))
    assert (await session.call(MERGE)).text == f"ran {MERGE}"
