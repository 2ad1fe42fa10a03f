"""Each way to give an agent the tools, with its framework's prompt caching switched on."""

from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware.tool_search import BM25ToolRetriever, ToolSearchMiddleware
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import SystemMessage
from langchain_core.tools import StructuredTool
from pydantic_ai.capabilities import ToolSearch

from palette import Palette, ToolRuntime
from palette.hosts.langchain import PaletteMiddleware
from palette.hosts.pydantic_ai import PaletteCapability
from tests.benchmarks.cost import models
from tests.hosts.real_models import langchain_model, pydantic_model

CALLS_ALONE, BY_NAME = "the calls alone", "palette"
PROMPT = "p" * 5000
RESULT_LIMITS = (1, 3, 5)
"""A peer is run with each of these, and the cheapest counts."""


class Way(NamedTuple):
    label: str
    behaviour: Callable
    open: Callable
    """Takes the tools, the model's maker and the server's URL. Yields a function to run a job."""


def ways():
    def by_query(text):
        return "tool_search", {"query": text}

    def in_pydantic_ai(text):
        return "search_tools", {"queries": [text]}

    # A tool that is only listed as related is not loaded, so look for its definition.
    ours = models.searches(by_query, models.through("tool_call"), r'name\\+":\\+"{name}\\')
    dispatch = models.searches(by_query, models.through("call_tool"))
    yield Way(CALLS_ALONE, models.calls_alone, partial(in_langchain, only_needed=True))
    yield Way("all tools", models.calls_alone, in_langchain)
    yield Way(BY_NAME, models.loads_by_name, partial(in_langchain, search=our_middleware))
    yield Way("palette, by queries", ours, partial(in_langchain, search=our_middleware))
    yield Way("palette in Pydantic AI", models.loads_by_name, partial(in_pydantic, search=None))
    for limit in RESULT_LIMITS:
        search = partial(their_middleware, limit)
        yield Way("LangChain", dispatch, partial(in_langchain, search=search))
        search = ToolSearch(
            tools=lambda _, tool: tool.name != "delegate", strategy="keywords", max_results=limit
        )
        behaviour = models.searches(in_pydantic_ai, models.direct)
        yield Way("Pydantic AI", behaviour, partial(in_pydantic, search=search))


def our_middleware(palette, tools):
    return PaletteMiddleware(palette, tools=tools), []


def their_middleware(limit, palette, tools):
    options = {"searchable_tools": [tool.name for tool in tools], "loading": "dispatch"}
    return ToolSearchMiddleware(retriever=BM25ToolRetriever(k=limit), **options), tools


def result(**arguments):
    return models.TEXT


def fields(entry):
    return {"name": entry["name"], "description": entry.get("description") or ""}


@contextmanager
def in_langchain(entries, maker, url, search=None, only_needed=False):
    model = langchain_model(maker, url)
    tools = [
        StructuredTool(**fields(e), args_schema=e["inputSchema"], func=result) for e in entries
    ]
    caching = [AnthropicPromptCachingMiddleware()] if maker == "anthropic" else []
    mark = {"prompt_cache_breakpoint": {"mode": "explicit"}} if maker == "openai" else {}
    prompt = SystemMessage([{"type": "text", "text": PROMPT, **mark}])

    async def work(text, needed, own=()):
        given = [tool for tool in tools if tool.name in needed] if only_needed else tools
        middleware, direct = search(palette, given) if search else (None, given)
        middleware = [*filter(None, [middleware]), *caching]
        agent = create_agent(model, [*own, *direct], system_prompt=prompt, middleware=middleware)
        return (await agent.ainvoke({"messages": [("user", text)]}))["messages"][-1].text

    async def run(text, tasks, sub_agents):
        waiting = [*tasks]

        async def delegate(task: str) -> str:
            """Have a sub-agent do a task."""
            return await work(task, waiting.pop(0))

        await (work(text, (), [delegate]) if sub_agents else work(text, tasks[0]))

    with Palette(ToolRuntime()) as palette:
        yield run


@contextmanager
def in_pydantic(entries, maker, url, search):
    name = "gpt-5.6" if maker == "openai" else None  # the first to take cache marks
    model, settings = pydantic_model(maker, url, name), {"max_tokens": 100, "cache": True}
    if maker == "openai":
        settings["thinking"] = False  # otherwise the chat format takes no tools
    tools = pydantic_ai.FunctionToolset(
        [
            pydantic_ai.Tool.from_schema(result, **fields(e), json_schema=e["inputSchema"])
            for e in entries
        ]
    )

    async def delegate(task: str) -> str:
        """Have a sub-agent do a task."""
        return await work(task)

    async def work(text, own=()):
        if search:
            options = {"toolsets": [tools], "capabilities": [search]}
        else:
            options = {"capabilities": [PaletteCapability(palette, toolsets=[tools])]}
        agent = pydantic_ai.Agent(model, instructions=PROMPT, tools=own, **options)
        return (await agent.run(text, model_settings=settings)).output

    with Palette(ToolRuntime()) as palette:
        yield lambda text, tasks, sub_agents: work(text, [delegate] if sub_agents else [])
