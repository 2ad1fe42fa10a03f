"""The adapters with their frameworks' real model classes, which talk to a server on loopback."""

import json

import agents
import openai
import pydantic_ai
import pytest
from google.adk.agents import LlmAgent
from google.adk.models import Gemini
from langchain.agents import create_agent
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from pydantic import BaseModel

from palette import Tool
from palette.cli.billing import ANTHROPIC, PromptCache
from palette.hosts.adk import PaletteToolset
from palette.hosts.langchain import PaletteMiddleware
from palette.hosts.openai_agents import PaletteAgent, PaletteRunner
from palette.hosts.pydantic_ai import PaletteCapability
from palette.testing.drivers.adk import play_agent
from palette.testing.drivers.live import Scenario
from tests.hosts.model_server import ModelServer
from tests.hosts.real_models import NAMES, langchain_model, pydantic_model
from tests.hosts.script import ROUTES, search

GO = {"messages": [("user", "Go.")]}
THROUGH_TOOL_CALL = ROUTES["tool_call"]("refund", order="7")


async def run_langchain(palette, maker, url, fixed):
    middleware = [PaletteMiddleware(palette, fixed=fixed)]
    await create_agent(langchain_model(maker, url), middleware=middleware).ainvoke(GO)


async def run_pydantic_ai(palette, maker, url, fixed):
    model = pydantic_model(maker, url)
    agent = pydantic_ai.Agent(model, capabilities=[PaletteCapability(palette, fixed=fixed)])
    await agent.run("Go.", model_settings={"max_tokens": 100})


async def run_openai_agents(palette, maker, url, fixed):
    client = openai.AsyncOpenAI(base_url=url, api_key="none")
    model = agents.OpenAIChatCompletionsModel(NAMES[maker], client)
    agent = PaletteAgent(name="agent", model=model, palette=palette, fixed=fixed)
    await PaletteRunner.run(agent, "Go.", run_config=agents.RunConfig(tracing_disabled=True))


async def run_adk(palette, maker, url, fixed):
    model = Gemini(model=NAMES[maker], base_url=url)
    agent = LlmAgent(name="agent", model=model, tools=[PaletteToolset(palette, fixed=fixed)])
    await play_agent(agent, Scenario(palette, None))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "none")
    with ModelServer() as server:
        yield server


@pytest.fixture
def refunded(runtime):
    orders = []

    @runtime.tool
    def refund(order: str) -> str:
        """Pay an order back."""
        orders.append(order)
        return "refunded"

    return orders


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(
    ("run", "maker"),
    [
        *((run, maker) for run in (run_langchain, run_pydantic_ai) for maker in NAMES),
        (run_openai_agents, "openai"),
        (run_openai_agents, "anthropic"),
        (run_adk, "gemini"),
    ],
)
async def test_a_found_tool_runs_and_a_fixed_list_never_changes(
    load, server, refunded, run, maker, fixed
):
    call = THROUGH_TOOL_CALL if fixed else ("refund", {"order": "7"})
    server.script = [search("refund"), call, "Done."]
    await run(load(), maker, server.url, fixed)
    first, _, last = server.requests
    assert refunded == ["7"] and "Pay an order back" not in json.dumps(first)
    assert (first["tools"] == last["tools"]) == fixed
    history = json.dumps(last.get("messages") or last["contents"])
    assert ('"name": "tool_call"' in history) == fixed and "revision" not in history


@pytest.mark.parametrize("prompt", ["Be kind.", None])
def test_langchains_cache_marks_cover_the_catalog_and_the_list(load, server, prompt):
    server.script = ["Done."]
    middleware = [PaletteMiddleware(load()), AnthropicPromptCachingMiddleware()]
    model = langchain_model("anthropic", server.url)
    create_agent(model, system_prompt=prompt, middleware=middleware).invoke(GO)
    [request] = server.requests
    assert "bash" in request["system"][0]["text"] and "cache_control" in request["system"][-1]
    marked = [each for each in request["tools"] if "cache_control" in each]
    assert marked == request["tools"][-1:] and "name" in marked[0]["input_schema"]["properties"]


async def test_pydantic_ai_caches_the_catalog_between_users(runtime, load, server):
    for number in range(400):
        runtime.register(Tool(name=f"make_report_{number}", handler=print))
    model, capabilities = pydantic_model("anthropic", server.url), [PaletteCapability(load())]
    agent = pydantic_ai.Agent(model, instructions="Be kind.", capabilities=capabilities)
    agent.instructions(lambda ctx: f"The user is {ctx.deps}.")
    server.script = ["Done.", "Done."]
    for user in ("Ada", "Bob"):
        await agent.run("Go.", deps=user, model_settings={"max_tokens": 100, "cache": True})
    _, second = map(PromptCache(ANTHROPIC).bill, server.requests)
    assert second.read > 20 * (second.written + second.uncached)


def test_gemini_gets_a_tool_call_that_can_carry_arguments(load, server, refunded):
    as_text = ("tool_call", {"name": "refund", "arguments": '{"order": "7"}'})
    server.script = [search("refund"), as_text, "Done."]
    middleware = [PaletteMiddleware(load(), fixed=True)]
    create_agent(langchain_model("gemini", server.url), middleware=middleware).invoke(GO)
    declared = {
        each["name"]: each for each in server.requests[0]["tools"][0]["functionDeclarations"]
    }
    assert declared["tool_call"]["parameters"]["properties"]["arguments"]["type"] == "STRING"
    assert refunded == ["7"]


def test_a_fixed_list_works_with_openais_strict_structured_output(load, server, refunded):
    class Answer(BaseModel):
        text: str

    server.script = [search("refund"), THROUGH_TOOL_CALL, '{"text": "Done."}']
    graph = create_agent(
        langchain_model("openai", server.url),
        middleware=[PaletteMiddleware(load(), fixed=True)],
        response_format=Answer,
    )
    assert graph.invoke(GO)["structured_response"].text == "Done." and refunded == ["7"]


def test_content_blocks_name_the_real_call(load, server, refunded):
    server.script = [search("refund"), THROUGH_TOOL_CALL, "Done."]
    model = langchain_model("anthropic", server.url, output_version="v1")
    reply = create_agent(model, middleware=[PaletteMiddleware(load())]).invoke(GO)["messages"][3]
    assert [b["name"] for b in reply.content_blocks if b["type"] == "tool_call"] == ["refund"]


def test_a_stream_names_the_real_call(load, server, refunded):
    server.script = [search("refund"), THROUGH_TOOL_CALL, "Done."]
    middleware = [PaletteMiddleware(load(), fixed=True)]
    graph = create_agent(langchain_model("openai", server.url), middleware=middleware)
    chunks = [chunk for chunk, _ in graph.stream(GO, stream_mode="messages")]
    names = [call["name"] for chunk in chunks for call in getattr(chunk, "tool_call_chunks", ())]
    assert names == ["tool_search", "refund"]


def test_gemini_gets_a_denial_under_the_name_of_its_call(runtime, load, server):
    def pay() -> str:
        """Pay."""

    runtime.guard(lambda call: "not today")
    server.script = [("pay", {}), "Done."]
    middleware = [PaletteMiddleware(load(keep=["pay"]), tools=[pay])]
    create_agent(langchain_model("gemini", server.url), middleware=middleware).invoke(GO)
    assert server.requests[-1]["contents"][-1]["parts"][0]["functionResponse"]["name"] == "pay"
