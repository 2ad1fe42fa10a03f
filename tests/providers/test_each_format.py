import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from palette import Palette
from palette.providers import AnthropicTools, ChatTools, ResponsesTools
from tests.helpers import cli, runtime_with, schema, tool
from tests.providers.formats import Anthropic, Chat, FixedChat, Responses
from tests.providers.server import check_anthropic, check_chat
from tests.strategies import NAMES, NODES


async def test_a_chat_list_only_grows_at_its_end(runtime, load, agent, provider):
    talk = Chat(load(keep=["aardvark"]), agent, provider)
    await talk.search("send_mail")
    runtime.register(tool("aardvark"))
    await talk.search("bash")
    assert talk.listed() == ["read", "tool_search", "send_mail", "aardvark", "bash"]


async def test_a_full_chat_list_says_what_it_left_out_and_still_reaches_it(
    runtime, load, agent, provider
):
    for number in range(130):
        runtime.register(tool(f"a{number:03}"))
    talk = Chat(load(keep=["a*"]), agent, provider)
    before = talk.listed()
    assert before[-2:] == ["tool_search", "tool_call"]
    assert "leaves out 5 loaded tools, such as a126" in talk.tools.instructions
    assert "Call through tool_call" in await talk.search("bash")
    assert "ran bash" in await talk.call("bash")
    assert talk.listed() == before


async def test_tool_call_shows_guards_the_real_name_and_corrects_mistakes(runtime, load, agent):
    runtime.register(tool("drop_table", parameters=schema(["table"], table={"type": "string"})))
    talk = FixedChat(load(enforce=False), agent)
    asked = []
    runtime.guard(lambda call: asked.append(call.name))
    as_text, wrong, flat = await talk.turn(
        ("tool_call", {"name": "drop_table", "arguments": '{"table": "t"}'}),
        ("tool_call", {"name": "drop_table"}),
        ("tool_call", {"name": "drop_table", "table": "t"}),
    )
    assert "ran drop_table" in as_text
    assert '"required":["table"]' in wrong
    assert "takes exactly" in flat
    assert asked == ["drop_table"]


async def test_anthropic_uploads_only_what_a_search_has_referred_to(load, agent, provider):
    talk = Anthropic(load(), agent, provider)
    loaded = [tool["name"] for tool in talk.tools.declare() if not tool.get("defer_loading")]
    assert loaded == ["read", "tool_search", "tool_call"]
    result = json.loads(await talk.search("bash", "read", "nothing"))
    assert result["content"] == [{"type": "tool_reference", "tool_name": "bash"}]
    deferred = [tool["name"] for tool in talk.tools.declare() if tool.get("defer_loading")]
    assert deferred == ["deferred_placeholder", "bash"]
    assert "Not loaded" in await talk.search(query="image", unlock=False)
    assert "No tool matches" in await talk.search(query="qqqq")
    await talk.turn()


async def test_a_call_that_max_tokens_cut_off_does_not_run(load, agent):
    talk = Anthropic(load(), agent)
    reply = talk.reply([("read", {}), ("read", {})]) | {"stop_reason": "max_tokens"}
    _, answer = await talk.tools.answer(reply)
    assert [result.get("is_error") for result in answer["content"]] == [True, True]


async def test_a_responses_call_is_routed_by_its_namespace_and_keeps_it(runtime, load, agent):
    for name in ("find", "mcp__crm__find", "mcp__erp__find"):
        runtime.register(tool(name))
    call = {"type": "function_call", "call_id": "c", "namespace": "crm", "name": "find"}
    call["arguments"] = ""
    replayed, output = await ResponsesTools(load(enforce=False), agent).answer({"output": [call]})
    assert replayed == call | {"arguments": "{}"}
    assert output["output"] == "ran mcp__crm__find"


async def test_a_responses_search_returns_definitions_that_the_request_lacks(load, agent, provider):
    talk = Responses(load(), agent, provider)
    assert [tool["type"] for tool in talk.tools.declare()] == ["function", "tool_search"]
    assert [tool["name"] for tool in json.loads(await talk.search("bash", "read"))["tools"]] == [
        "bash"
    ]
    assert json.loads(await talk.search(query="?"))["tools"] == []
    await talk.turn()


def test_inspect_lists_what_a_provider_would_reject(tmp_path):
    schemas = {"a.b": schema(), "shop": schema(**{"price>": {}}), "text": {"type": "string"}}
    listed = [{"name": name, "inputSchema": each} for name, each in schemas.items()]
    (tmp_path / "tools.json").write_text(json.dumps({"tools": listed}))
    report = json.loads(cli("inspect", "--tools", tmp_path / "tools.json", "--json").stdout)
    assert [(p["tool"], p["provider"], p["outcome"]) for p in report["problems"]] == [
        ("a.b", "any", "adapted"),
        ("shop", "anthropic", "adapted"),
        ("text", "any", "set aside"),
    ]


@given(st.dictionaries(NAMES, NODES, max_size=4))
def test_any_names_and_schemas_give_a_legal_request(specs):
    runtime = runtime_with(*(tool(name, parameters=each) for name, each in specs.items()))
    with Palette(runtime, {"keep": ["*"]}) as palette, runtime.agents.create("a") as agent:
        check_chat({"tools": ChatTools(palette, agent).declare(), "messages": []}, None)
        check_anthropic({"tools": AnthropicTools(palette, agent).declare(), "messages": []}, None)


@pytest.mark.parametrize("search_name", ["tool_search", "find_tools"])
async def test_responses_delivers_a_tool_if_the_search_comes_as_a_function(
    load, agent, search_name
):
    tools = ResponsesTools(load(search_name=search_name), agent)
    arguments = json.dumps({"names": ["resize"]})
    item = {"type": "function_call", "call_id": "1", "name": search_name, "arguments": arguments}
    _, added, _ = await tools.answer({"status": "completed", "output": [item]})
    assert [each["description"] for each in added["tools"]] == ["Scale an image."]
