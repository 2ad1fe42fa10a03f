import asyncio
import json
import re

import pytest

from palette import ImageContent, Palette, ToolResult, ToolRuntime
from palette.code_mode import CodeMode
from palette.providers import ChatTools
from tests.helpers import PIXEL, schema, tool
from tests.providers.formats import Anthropic, Chat, FixedChat, Responses

FROZEN = pytest.mark.parametrize("format", [FixedChat, Anthropic, Responses])


def echo(name, **fields):
    return tool(name, "Repeat it.", lambda call: f"{name} got {call.arguments}", **fields)


def respelt(talk, text, start):
    """The name that the model was given, or None if it was given the real one."""
    found = re.search(rf"{start}\w*_x[0-9a-f]{{10}}", text + json.dumps(talk.tools.declare()))
    return found and found[0]


async def test_a_model_searches_calls_and_answers(start, provider):
    talk = start()
    assert "not loaded" in await talk.call("send_mail")
    assert "send_mail" in await talk.search(query="email")
    assert "ran send_mail" in await talk.call("send_mail")
    assert await talk.turn() == []
    assert "other: bash book_room post_message resize send_mail" in json.dumps(provider.requests[0])


@FROZEN
async def test_the_prompt_prefix_never_changes(runtime, format, load, agent, provider):
    wiki = runtime.register(tool("wiki_get", "Fetch a page.", group="wiki"))
    talk = format(palette := load(), agent, provider)

    def prefix():
        listed = [each for each in talk.tools.declare() if not each.get("defer_loading")]
        return json.dumps([talk.tools.instructions, listed])

    opening = prefix()
    talk.tools.declare()[0]["name"] = "changed by the caller"
    await talk.search("wiki_get", "bash", "resize")
    wiki.dispose()
    palette.reload({"always_visible": ["book_room"]})
    assert "Unknown tool" in await talk.call("wiki_get")
    palette.unload()
    await talk.turn()
    assert prefix() == opening


async def test_a_search_and_a_bad_call_in_one_turn_each_get_a_result(runtime, start, provider):
    runtime.register(echo("crop", parameters=schema(["width"], width={"type": "integer"})))
    talk = start()
    calls = [
        ("crop", {"width": "wide"}),
        ("tool_search", {"query": "crop"}),
        ("crop", {"width": 1}),
    ]
    wrong, _, right = await talk.turn(*calls)
    assert "Invalid arguments" in wrong
    assert "crop got {'width': 1}" in right
    await talk.turn()


async def test_the_assistants_turn_comes_back_untouched(start, provider):
    talk = start()
    provider.replies.append(reply := talk.reply([("read", {})]))
    added = await talk.tools.answer(talk.send(model="scripted", **talk.request()))
    assert added == await talk.tools.answer(reply)
    if "candidates" in reply:
        assert added[0] == reply["candidates"][0]["content"]
        return
    sent = reply.get("output") or reply.get("content") or [reply["choices"][0]["message"]]
    assert (added[0]["content"] if "content" in reply else added[:-1]) == sent


@pytest.mark.parametrize("arguments", ['{"a": ', "[1]", '{"a": NaN}', "[" * 5000])
async def test_malformed_arguments_give_an_error_result(format, load, agent, arguments):
    (result,) = await format(load(), agent).turn(("read", arguments))
    assert "The arguments" in result


async def test_calls_of_one_turn_run_side_by_side(runtime, start):
    barrier = asyncio.Barrier(2)
    runtime.register(tool("meet", handler=lambda call: barrier.wait(), timeout=20))
    results = await start(keep=["meet"]).turn(("meet", {}), ("meet", {}))
    assert "no result" not in "".join(results)


async def test_odd_names_become_legal_and_distinct_and_are_routed_back(runtime, start):
    names = ["crm.find", "crm/find", "crm" + "x" * 90 + "a", "crm" + "x" * 90 + "b", "tool_call"]
    for name in names:
        runtime.register(echo(name))
    talk = start(keep=names)
    wire = [name for name in talk.listed() if "_x" in name[-12:]]
    results = await talk.turn(*((name, {}) for name in wire))
    assert [sum(f'"{name} got' in result for result in results) for name in names] == [1] * 5


async def test_a_search_gives_the_name_that_works(runtime, start):
    runtime.register(echo("crm.find"))
    talk = start()
    text = await talk.search(query="crm")
    assert "crm.find got" in await talk.call(respelt(talk, text, "crm") or "crm.find")


async def test_an_odd_schema_is_adapted_or_set_aside_and_costs_no_other(runtime, start, caplog):
    either = {
        "anyOf": [schema(["id"], id={"type": "integer"}), schema(["tags"], tags={"type": "array"})]
    }
    runtime.register(echo("either", parameters=either))
    runtime.register(echo("broken", parameters={"type": "any"}))
    talk = start()
    await talk.search("either", "broken", "bash")
    assert "either got {'id': 1}" in await talk.call("either", id=1)
    assert "Invalid arguments" in await talk.call("either")
    assert "ran bash" in await talk.call("bash")
    assert "'broken' is set aside: its schema is broken" in caplog.text


async def test_an_illegal_key_is_renamed_and_mapped_back(runtime, start):
    inner = schema(["price>"], **{"price>": {"type": "integer"}})
    runtime.register(echo("shop", parameters=schema(filter=inner)))
    talk = start()
    key = respelt(talk, await talk.search("shop"), "price") or "price>"
    assert "{'filter': {'price>': 5}}" in await talk.call("shop", filter={key: 5})


async def test_a_tool_that_comes_or_changes_later_is_reached(runtime, start):
    old = runtime.register(echo("scan"))
    talk = start()
    await talk.turn()
    old.dispose()
    runtime.register(echo("scan", parameters=schema(depth={"type": "integer"})))
    runtime.register(echo("late", parameters=schema(hour={"type": "integer"})))
    shown = await talk.search("scan", "late", "bash") + json.dumps(talk.tools.declare())
    assert "depth" in shown and "hour" in shown
    assert "late got" in await talk.call("late", hour=1)


async def test_a_forbidden_tool_is_never_sent_or_else_refused(runtime, start, agent, provider):
    talk = start()
    runtime.restrict(agent, deny=["bash"])
    await talk.search(query="shell command email")
    runtime.restrict(agent, deny=["send_mail"])
    assert "Unknown tool" in await talk.call("send_mail")
    assert "bash" not in json.dumps(provider.requests)


@FROZEN
async def test_a_second_search_sends_the_tool_again(start):
    talk = start()
    first, second = [await talk.search(query="meeting") for _ in range(2)]
    assert re.sub(r"call_\d+", "", first) == re.sub(r"call_\d+", "", second)
    assert "Already" not in second


async def test_an_evicted_tool_is_refused_and_found_again(start):
    talk = start(max_unlocked=1)
    await talk.search("bash")
    await talk.search("resize")
    assert "not loaded" in await talk.call("bash")
    assert "bash" in await talk.search("bash")
    assert "ran bash" in await talk.call("bash")


async def test_a_conversation_resumes_elsewhere_before_its_tools_are_back(
    runtime, format, start, provider
):
    late = [echo("add"), echo("crm.find")]
    for each in late:
        runtime.register(each)
    talk = start()
    text = await talk.search("add", "crm.find")
    name = respelt(talk, text, "crm") or "crm.find"
    await talk.turn()
    last = provider.requests[-1]

    elsewhere = ToolRuntime()
    elsewhere.register(runtime.get("read"))
    elsewhere.register(runtime.get("bash"))
    with Palette(elsewhere, {"always_visible": ["read"]}) as palette:
        talk = format(palette, elsewhere.agents.create("again"), resume=last)
        for each in late:
            elsewhere.register(each)
        assert "add got" in await talk.call("add")
        assert "crm.find got" in await talk.call(name)
        assert palette.unlocked("again") == ["add", "crm.find"]


async def test_code_mode_puts_its_stubs_in_the_instructions_and_resumes(
    runtime, format, load, agent
):
    with CodeMode(runtime, mode="code"):
        talk = format(palette := load(), agent)
        assert "async def tool_search" in talk.tools.instructions
        assert talk.listed() == ["run_code"]
        assert "async def bash" in await talk.call(
            "run_code", code="await tools.tool_search(query='shell')"
        )
        format(palette, runtime.agents.create("again"), resume=talk.request())
        assert palette.unlocked("again") == ["bash"]


async def test_images_and_empty_results_are_legal(runtime, format, start):
    image = ImageContent(data=PIXEL, mime_type="image/png")
    runtime.register(tool("shot", handler=lambda call: ToolResult(content=[image])))
    runtime.register(tool("void", handler=lambda call: None))
    talk = start(keep=["shot", "void"])
    shot, void = await talk.turn(("shot", {}), ("void", {}))
    assert ("cannot be shown" if issubclass(format, Chat) else PIXEL) in shot
    assert "No output" in void
    await talk.turn()


async def test_a_wrong_reply_is_a_clear_error(start):
    with pytest.raises(ValueError, match=r"answer\(\) takes"):
        await start().tools.answer({"text": "hello"})


def test_resuming_from_something_else_is_a_clear_error():
    with pytest.raises(ValueError, match="last request"):
        ChatTools.state_from_request({"messages": []})
