"""Requests to a real llama.cpp server. The calls are scripted, so any model will do."""

import json
from itertools import pairwise

import pytest

from palette.providers import ChatTools
from tests.helpers import cli, schema, tool
from tests.llama.server import LlamaServer

pytestmark = pytest.mark.external


@pytest.fixture(scope="module")
def server():
    with LlamaServer() as server:
        yield server


def reply(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "tool_calls": [{"id": "1", "function": function}]}


@pytest.mark.parametrize("options", [{}, {"fixed": True}, {"small_model": True}])
async def test_the_model_sees_a_definition_only_once_it_is_loaded(server, load, agent, options):
    tools = ChatTools(load(), agent, **options)
    messages = [
        {"role": "system", "content": tools.instructions},
        {"role": "user", "content": "Hi."},
    ]
    for is_loaded in (False, True):
        request = {"messages": messages, "tools": tools.declare(messages)}
        assert server.accepts(request["tools"])
        assert server.complete(**request, max_tokens=1).is_success
        assert ("Scale an image." in server.prompt_of(**request)) == is_loaded
        messages += await tools.answer(reply("tool_search", query="resize"))


@pytest.mark.parametrize("fixed", [True, False])
async def test_only_a_fixed_list_has_no_token_processed_twice(server, load, agent, fixed):
    tools, timings = ChatTools(load(), agent, fixed=fixed), []
    messages = [
        {"role": "system", "content": tools.instructions},
        {"role": "user", "content": "Hi."},
    ]
    for name in ("resize", "bash", "send_mail"):
        answer = server.complete(messages=messages, tools=tools.declare(), max_tokens=1)
        timings.append(answer.json()["timings"])
        messages += await tools.answer(reply("tool_search", names=[name]))
    twice = [a["cache_n"] + a["prompt_n"] - b["cache_n"] for a, b in pairwise(timings)]
    assert (max(twice) <= 0) == fixed


@pytest.mark.parametrize(
    "constraint", [{"pattern": "^="}, {"pattern": r"^[A-Z]+-\d+$"}, {"maxLength": 8192}]
)
def test_a_schema_that_breaks_the_grammar_is_declared_so_that_it_does_not(
    server, runtime, load, agent, constraint
):
    parameters = schema(text={"type": "string", **constraint})
    runtime.register(tool("edit", parameters=parameters))
    original = {"type": "function", "function": {"name": "edit", "parameters": parameters}}
    assert not server.accepts([original])
    assert server.accepts(ChatTools(load(keep=["edit"]), agent).declare())


def test_eval_compares_the_variants_on_a_local_model(server, tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text('def stock():\n    "Count the goods."')
    (tmp_path / "queries.csv").write_text("query,tool\nCount the goods.,stock")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    options = ["--tools", "shop.py", "--model", "openai-chat:local", "--json"]
    run = cli("eval", "queries.csv", *options, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    variants = json.loads(run.stdout)["variants"]
    assert [*variants] == ["all tools", "palette", "small_model"]
    assert all(each["input_tokens"] > 50 and each["dollars"] is None for each in variants.values())
