"""Replies as imperfect servers send them, and histories as hosts really keep them."""

import base64
import json
import struct

import pytest

from palette import ImageContent
from palette.providers import AnthropicTools
from tests.helpers import tool
from tests.providers.formats import FORMATS, Anthropic, Chat, Gemini, Responses, with_ids
from tests.providers.server import Provider


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("ids", [["0", "0", "0_1"], ["a", "", None]])
async def test_repeated_or_missing_ids_become_distinct(load, agent, provider, format, ids):
    talk = format(load(), agent, provider)
    talk.history += await talk.tools.answer(with_ids(talk.reply([("read", {})] * 3), ids))
    await talk.turn()
    assert json.dumps(provider.requests[-1]).count("ran read") == 3


@pytest.mark.parametrize("format", [Chat, Anthropic, Responses])
@pytest.mark.parametrize("arguments", ['{"a": "7', '{"a": "b "c" d"}', "[1]", '{"a": NaN}'])
async def test_broken_arguments_do_not_stay_in_the_history(
    load, agent, provider, format, arguments
):
    talk = format(load(), agent, provider)
    assert "Call again" in (await talk.turn(("read", arguments)))[0]
    assert "ran read" in await talk.call("read")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("query", ["shell command", "other"])
async def test_a_search_delivers_its_definitions_again(load, agent, format, query):
    talk = format(load(), agent)
    for _ in range(2):
        result = await talk.search(query=query)
        is_in_list = format in (Chat, Gemini) and "bash" in talk.listed()
        assert is_in_list or "Run a shell command." in result or '"tool_name": "bash"' in result


@pytest.mark.parametrize("format", FORMATS)
async def test_a_skills_tools_reach_the_model_with_its_result(
    runtime, load, agent, provider, format
):
    palette = load(keep=["skill"])
    runtime.register(
        tool("skill", handler=lambda call: palette.unlock(call.agent, ["bash"]) and "Do.")
    )
    talk = format(palette, agent, provider)
    await talk.call("skill")
    shown = [each for each in talk.tools.declare() if not each.get("defer_loading")]
    assert "Run a shell command." in json.dumps([shown, talk.history])
    assert "ran bash" in await talk.call("bash")


async def test_the_calls_of_a_model_that_declined_do_not_run(load, agent, provider):
    talk = Anthropic(load(), agent, provider)
    reply = talk.reply([("read", {})])
    reply["content"] = [
        *talk.reply([("read", {})])["content"],
        {"type": "fallback"},
        *reply["content"],
    ]
    talk.history += await talk.tools.answer(reply)
    await talk.turn()
    assert json.dumps(talk.history).count("ran read") == 1


@pytest.mark.parametrize(("side", "sent"), [(2000, 22), (2880, 20)])
async def test_many_images_are_sent_only_if_all_are_small(
    runtime, load, agent, provider, side, sent
):
    png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", side, 9) + b"IEND\xaeB`\x82"
    image = ImageContent(data=base64.b64encode(png).decode(), mime_type="image/png")
    runtime.register(tool("shoot", handler=lambda call: image))
    talk = Anthropic(load(keep=["shoot"]), agent, provider)
    for _ in range(2):
        await talk.turn(*[("shoot", {})] * 11)
    await talk.turn()
    assert json.dumps(talk.history).count('"type": "image"') == sent


def test_the_last_tool_of_a_first_request_can_take_the_cache_mark(load, agent):
    assert "defer_loading" not in AnthropicTools(load(), agent).declare()[-1]


async def test_a_history_without_a_state_gives_back_its_tools_also_late_ones(runtime, load, agent):
    with runtime.register(tool("late", "It comes late.")):
        await (talk := Anthropic(palette := load(), agent)).search("late", "bash")
    tools = AnthropicTools(palette, resumed := runtime.agents.create("resumed"))

    def descriptions():
        return {each["name"]: each["description"] for each in tools.declare(talk.history)}

    assert descriptions()["late"] == "Not available."
    runtime.register(tool("late", "It comes late."))
    assert descriptions()["late"] == "It comes late."
    assert sorted(palette.unlocked(resumed)) == ["bash", "late"]


def test_the_references_of_anthropics_own_search_are_declared(load, agent):
    found = {"tool_references": [{"type": "tool_reference", "tool_name": "retired"}]}
    history = [
        {"role": "assistant", "content": [{"type": "tool_search_tool_result", "content": found}]}
    ]
    assert "retired" in [each["name"] for each in AnthropicTools(load(), agent).declare(history)]
