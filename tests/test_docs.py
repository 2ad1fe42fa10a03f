"""Runs each page's examples in a new folder.

A block with a title is saved under that name, and the one titled `output` is what the page's other
Python blocks must print. Saved tests are run, and so is each `palette` command in a shell block.
"""

import asyncio
import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from fastapi import FastAPI, Request
from langgraph.checkpoint.memory import InMemorySaver
from mcp import Client, StdioServerParameters
from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from palette.files import read_document
from palette.mcp import connect
from palette.testing.drivers.adk import ScriptedLlm, play_agent
from palette.testing.drivers.live import Scenario
from palette.testing.drivers.openai_agents import ScriptedModel
from tests.helpers import ROOT, cli, python
from tests.hosts.frameworks import Script, ScriptedChat, pydantic_model, search
from tests.hosts.model_server import ModelServer
from tests.pages import LINK, PAGES, definitions, unpack
from tests.providers.formats import Anthropic, FixedChat, Gemini, Responses, with_ids
from tests.providers.server import Provider
from tests.test_public import EXPORTS
from tests.trace_picture import PICTURE, draw

EMPTY_REPLIES = {
    Anthropic: {"type": "message", "role": "assistant", "content": [], "stop_reason": "refusal"},
    FixedChat: {"choices": [{"message": {"role": "assistant"}, "finish_reason": "content_filter"}]},
    Responses: {"output": [], "status": "incomplete"},
    Gemini: {"promptFeedback": {"blockReason": "SAFETY"}},
}


@pytest.fixture(autouse=True)
def new_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    if page.name == "strands.md":
        pytest.skip("Its example runs in the environment of Strands.")
    blocks = unpack(page)
    run = python("-c", blocks["python"], cwd=tmp_path, input="")
    assert run.returncode == 0, run.stderr
    assert run.stdout == (Path("output").read_text("utf-8") if Path("output").exists() else "")
    for command in re.findall("^palette (.*)", blocks["sh"], re.MULTILINE):
        run = cli(*shlex.split(command), cwd=tmp_path, input="")
        assert run.returncode == 0, run.stderr
    if any(tmp_path.glob("test_*.py")):
        run = python("-m", "pytest", cwd=tmp_path)
        assert run.returncode == 0, run.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in LINK.findall(page.read_text("utf-8")):
        text = (page.parent / path if path else page).read_text("utf-8")
        headings = [h.lower().replace(" ", "-") for h in re.findall("^#+ (.*)", text, re.MULTILINE)]
        # The anchors of the API reference exist only in the site, whose build checks them.
        assert not anchor or anchor in headings or path.endswith("api.md")


@pytest.mark.parametrize(
    ("loop", "format"),
    [
        ("ask_anthropic", Anthropic),
        ("ask_chat", FixedChat),
        ("ask_responses", Responses),
        ("ask_gemini", Gemini),
    ],
)
@pytest.mark.parametrize("last_reply", ["ordinary", "empty"])
async def test_each_providers_loop_searches_calls_and_ends(
    load, agent, monkeypatch, loop, format, last_reply
):
    palette = load()
    with Provider() as provider:
        for vendor in ("ANTHROPIC", "OPENAI", "GOOGLE_GEMINI"):
            monkeypatch.setenv(f"{vendor}_BASE_URL", provider.url)
            monkeypatch.setenv(f"{vendor}_API_KEY", "none")
        monkeypatch.setenv("GEMINI_API_KEY", "none")
        reply = format(palette, agent).reply
        provider.replies += [reply([("tool_search", {"query": "run a shell command"})])]
        provider.replies += [with_ids(reply([("bash", {}), ("bash", {"": "x"})]), ["0", "0"])]
        provider.replies += [reply([]) if last_reply == "ordinary" else EMPTY_REPLIES[format]]
        await definitions("providers.md")[loop](palette, agent, "scripted", "Go.")
    assert len(provider.requests) == 3 and "ran bash" in str(provider.requests[-1])


async def test_the_streaming_loop_sends_text_and_runs_calls(load, agent, monkeypatch):
    sent = []
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        server.script = [search("bash"), ("bash", {}), "Done."]
        await definitions("streaming.md")["stream_chat"](load(), agent, "m", "Go.", sent.append)
    assert sent == ["Done."] and server.requests[-1]["messages"][-1]["content"] == "ran bash"
    assert "parsed" not in str(server.requests[-1])


async def test_a_deep_sub_agents_payment_is_approved_in_a_new_runtime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = "task", {"description": "Pay.", "subagent_type": "general-purpose"}
    script = Script(task, search("pay"), ("pay", {"cents": 5}))
    page, host = definitions("deepagents.md"), (ScriptedChat(script=script), InMemorySaver(), "1")
    assert len(await page["start"](*host, "Pay.")) == 1
    await page["approve"](*host)
    assert [step.result for step in script.steps].count("paid 5") == 1


async def test_langchains_clerk_runs_below_its_lead():
    page, agents = definitions("langchain.md"), []
    page["palette"].runtime.guard(lambda call: agents.append(call.agent))
    lead = Script(search("anything"), ("ask_clerk", {"task": "Double 21."}))
    clerk = Script(search("double"), ("double", {"number": 21}))
    graph = page["with_a_clerk"](ScriptedChat(script=lead), ScriptedChat(script=clerk))
    await graph.ainvoke({"messages": "Go."})
    assert clerk.steps[-1].result == "42" and agents[-1].parent is agents[0]


async def test_each_frameworks_agent_searches_and_calls():
    calls, page = [search("double"), ("double", {"number": 21})], {}
    for name in ("pydantic-ai", "langchain", "openai-agents", "adk"):
        page |= definitions(f"{name}.md")
    parts = [*(ToolCallPart(*call) for call in calls), TextPart("done")]
    model = FunctionModel(lambda messages, info: ModelResponse([parts.pop(0)]))
    result = await page["with_pydantic_ai"](model).run("Go.")
    assert result.all_messages()[-2].parts[0].content == 42
    lead = Script(search("ask_clerk", "pay"), ("ask_clerk", {"task": "Go."}), ("pay", {"cents": 5}))
    await page["pay_out"](pydantic_model(lead), pydantic_model(Script()), lambda shown: True)
    assert lead.steps[-1].result == "paid 5"
    agent = page["with_langchain"](ScriptedChat(script=Script(*calls)))
    assert (await agent.ainvoke({"messages": "Go."}))["messages"][-2].content == "42"
    await page["with_openai_agents"](ScriptedModel(model := Script(*calls)), tracing_disabled=True)
    assert model.steps[-1].result == "42"
    await play_agent(
        page["with_adk"](ScriptedLlm(script=(model := Script(*calls)))), Scenario(None, None)
    )
    assert model.steps[-1].result == "42"


@pytest.mark.slow
async def test_each_clients_snippet_starts_the_gateway():
    async def tools(path):
        match read_document(path):
            case [{"insert": [{"config": entry}]}]:
                pass
            case document:
                entry = [*document.values()][-1]["palette"]
        arguments = ["-m", entry["command"], *entry["args"]]
        parameters = StdioServerParameters(
            command=sys.executable, args=arguments, env={"PYTHONPATH": str(ROOT)}
        )
        async with Client(parameters) as client:
            return [tool.name for tool in (await client.list_tools()).tools]

    unpack(ROOT / "docs/reference/gateway-options.md")
    lists = await asyncio.gather(*map(tools, Path().glob("client*")))
    assert lists == [["tool_search", "tool_call", "tool_read"]] * 4


async def test_an_apis_tools_have_their_tenants_token(runtime, agent):
    app = FastAPI()

    @app.get("/me", operation_id="me")
    def me(request: Request) -> str:
        return request.headers["Authorization"]

    page = {"connect": connect}
    exec(
        "def openapi_tools"
        + unpack(ROOT / "docs/guides/mcp-servers.md")["python"].split("def openapi_tools")[1],
        page,
    )
    async with page["fastapi_tools"](runtime, agent, app, "abc"):
        assert "Bearer abc" in (await agent.execute("mcp__api__me")).text
    async with page["openapi_tools"](runtime, agent, app.openapi(), "http://127.0.0.1", "abc"):
        assert runtime.get("mcp__api__me", agent)


def test_the_picture_shows_todays_trace():
    assert PICTURE.read_text("utf-8") == draw(), "Run: python -m tests.trace_picture"


def test_the_api_reference_has_every_public_module():
    listed = re.findall("^::: (.*)", (ROOT / "docs/reference/api.md").read_text("utf-8"), re.M)
    assert {*EXPORTS, "palette.hosts.strands"} <= set(listed)
