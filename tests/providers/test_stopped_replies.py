"""Replies that were cut off or refused, and what a provider would reject if it were sent back."""

import pytest
from openai.types.chat import ParsedChatCompletionMessage

from palette import ImageContent, ToolResult
from palette.providers import AnthropicTools, ChatTools, ResponsesTools
from tests.helpers import tool


def chat(stop, arguments="{}"):
    call = {"id": "1", "type": "function", "function": {"name": "read", "arguments": arguments}}
    message = {"role": "assistant", "tool_calls": [call]}
    return {"choices": [{"finish_reason": stop, "message": message}]}


def anthropic(stop, name="read"):
    use = {"type": "tool_use", "id": "1", "name": name, "input": {}}
    return {"stop_reason": stop, "content": [use]}


def responses(reason):
    call = {"type": "function_call", "call_id": "1", "name": "read", "arguments": "{}"}
    status = "incomplete" if reason else "completed"
    return {"status": status, "incomplete_details": {"reason": reason}, "output": [call]}


@pytest.mark.parametrize(
    ("format", "reply", "stops"),
    [
        (ChatTools, chat, ["length", "content_filter", "insufficient_system_resource"]),
        (AnthropicTools, anthropic, ["max_tokens", "model_context_window_exceeded", "refusal"]),
        (ResponsesTools, responses, ["max_output_tokens", "content_filter"]),
    ],
)
async def test_a_call_that_may_be_incomplete_is_answered_but_not_run(
    load, agent, format, reply, stops
):
    tools = format(load(), agent)
    for stop in stops:
        _, result = await tools.answer(reply(stop))
        assert "did not run" in str(result)
    assert "ran read" in str(await tools.answer(reply(None)))


async def test_the_history_stays_valid(load, agent):
    palette = load()
    turn, _ = await ChatTools(palette, agent).answer(chat("length", '{"pa'))
    assert turn["tool_calls"][0]["function"]["arguments"] == "{}"
    refusal = {"role": "assistant", "content": None, "refusal": "No."}
    assert (await ChatTools(palette, agent).answer(refusal))[0]["content"] == "No."
    said = {"role": "assistant", "content": "Hi."}
    assert await ChatTools(palette, agent).answer(said | {"tool_calls": []}) == [said]
    blank = {"stop_reason": "end_turn", "content": [{"type": "text", "text": ""}]}
    assert await AnthropicTools(palette, agent).answer(blank) == []
    empty = {"stop_reason": "refusal", "content": []}
    assert await AnthropicTools(palette, agent).answer(empty) == []


async def test_parsed_fields_are_not_sent_back(load, agent):
    sent = chat(None)["choices"][0]["message"]
    [call] = sent["tool_calls"]
    parsed = call | {"function": call["function"] | {"parsed_arguments": {}}}
    message = ParsedChatCompletionMessage(role="assistant", parsed={}, tool_calls=[parsed])
    assert (await ChatTools(load(), agent).answer(message))[0] == sent


async def test_an_error_for_anthropic_holds_only_text(runtime, load, agent):
    image = ImageContent(data="AAAA", mime_type="image/png")
    runtime.register(
        tool("shoot", handler=lambda _: ToolResult(content=[image], error_code="failed"))
    )
    tools = AnthropicTools(load(always_visible=["shoot"]), agent)
    _, turn = await tools.answer(anthropic("tool_use", "shoot"))
    assert [part["type"] for part in turn["content"][0]["content"]] == ["text"]


async def test_an_image_is_sent_as_plain_base64_under_its_true_type(runtime, load, agent):
    images = [ImageContent(data=data, mime_type="image/png") for data in ("data:;base64,/9j/", "")]
    runtime.register(tool("shoot", handler=lambda _: images))
    tools = AnthropicTools(load(always_visible=["shoot"]), agent)
    _, turn = await tools.answer(anthropic("tool_use", "shoot"))
    image, empty = turn["content"][0]["content"]
    assert (image["source"]["media_type"], image["source"]["data"]) == ("image/jpeg", "/9j/")
    assert empty["type"] == "text"
