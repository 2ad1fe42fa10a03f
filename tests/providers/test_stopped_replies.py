"""Replies that were cut off or refused, and what a provider would reject if it were sent back."""

import pytest
from openai.types.chat import ParsedChatCompletionMessage

from palette import ImageContent, ToolResult
from palette.providers import AnthropicTools, ChatTools, GeminiTools, ResponsesTools
from tests.helpers import JPEG, schema, tool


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


def gemini(reason, *names, **more):
    content = {"role": "model", "parts": [{"functionCall": {"name": name}} for name in names]}
    return {"candidates": [{"finishReason": reason, "content": content}], **more}


@pytest.mark.parametrize(
    ("format", "reply", "stops"),
    [
        (ChatTools, chat, ["length", "content_filter", "insufficient_system_resource"]),
        (AnthropicTools, anthropic, ["max_tokens", "refusal", "server_timeout", "a_new_one", None]),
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
    assert "ran read" in str(
        await tools.answer(reply("tool_use" if format is AnthropicTools else None))
    )


async def test_the_history_stays_valid(load, agent):
    palette = load()
    turn, _ = await ChatTools(palette, agent).answer(chat("length", '{"pa'))
    assert turn["tool_calls"][0]["function"]["arguments"] == "{}"
    refusal = {"role": "assistant", "content": None, "refusal": "No."}
    assert (await ChatTools(palette, agent).answer(refusal))[0]["content"] == "No."
    said = {"role": "assistant", "content": "Hi."}
    assert await ChatTools(palette, agent).answer(said | {"tool_calls": []}) == [said]
    blank = {"stop_reason": "end_turn", "content": [{"type": "text", "text": ""}]}
    assert "(No reply.)" in str(await AnthropicTools(palette, agent).answer(blank))
    empty = {"stop_reason": "refusal", "content": []}
    assert "(No reply.)" in str(await AnthropicTools(palette, agent).answer(empty))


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
    images = [
        ImageContent(data=data, mime_type="image/png") for data in (f"data:;base64,{JPEG}", "")
    ]
    runtime.register(tool("shoot", handler=lambda _: images))
    tools = AnthropicTools(load(always_visible=["shoot"]), agent)
    _, turn = await tools.answer(anthropic("tool_use", "shoot"))
    image, empty = turn["content"][0]["content"]
    assert (image["source"]["media_type"], image["source"]["data"]) == ("image/jpeg", JPEG)
    assert empty["type"] == "text"


@pytest.mark.parametrize("reason", ["MAX_TOKENS", "SAFETY", "A_NEW_ONE", None])
async def test_gemini_runs_calls_only_after_a_normal_stop(load, agent, reason):
    tools = GeminiTools(load(), agent)
    assert "did not run" in str(await tools.answer(gemini(reason, "read")))
    assert "ran read" in str(await tools.answer(gemini("STOP", "read")))


@pytest.mark.parametrize("reason", ["MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"])
@pytest.mark.parametrize("names", [[], ["read"]])
async def test_gemini_is_asked_again_after_a_failed_call_but_not_for_ever(
    load, agent, reason, names
):
    tools = GeminiTools(load(), agent)
    for _ in range(3):
        last = (await tools.answer(gemini(reason, *names)))[-1]
        assert last["role"] == "user" and "did not run" in str(last) and "cut off" not in str(last)
    with pytest.raises(ValueError, match=reason):
        await tools.answer(gemini(reason, *names))


@pytest.mark.parametrize(("model", "parts"), [("gemini-2.5-flash", 2), ("gemini-3-pro", 1)])
async def test_an_older_gemini_gets_an_image_beside_the_response(
    runtime, load, agent, model, parts
):
    runtime.register(tool("shoot", handler=lambda _: ImageContent(data=JPEG, mime_type="")))
    tools = GeminiTools(load(keep=["shoot"]), agent)
    _, turn = await tools.answer(gemini("STOP", "shoot", modelVersion=model))
    assert len(turn["parts"]) == parts and JPEG in str(turn["parts"][-1])


@pytest.mark.parametrize("arguments", ["", " ", None])
async def test_empty_arguments_run_a_tool_with_parameters_only_in_a_finished_reply(
    runtime, load, agent, arguments
):
    runtime.register(tool("read", parameters=schema(days={"type": "integer"})), scope=agent)
    palette, finished = load(), chat("tool_calls", arguments)
    bare = finished["choices"][0]["message"]
    assert "cut off" in str(await ChatTools(palette, agent).answer(bare))
    assert "ran read" in str(await ChatTools(palette, agent).answer(finished))
    assert "ran read" in str(await ChatTools(palette, runtime.agents.create("other")).answer(bare))
