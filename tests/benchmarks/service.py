"""What scopes, framework runs and stored state cost."""

import asyncio
import json
import time
from functools import partial
from itertools import pairwise
from statistics import median

import pydantic_ai
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from pydantic_ai.capabilities import Hooks, Toolset

from palette import Palette, ToolRuntime
from palette.hosts.langchain import PaletteMiddleware
from palette.hosts.pydantic_ai import PaletteCapability
from palette.testing.drivers.live import Scenario
from tests.benchmarks.common import as_tool, awaited_seconds, indexed, ms, table
from tests.benchmarks.memory import tracing
from tests.benchmarks.speed import search_times
from tests.hosts.frameworks import (
    Script,
    ScriptedChat,
    pydantic_model,
    run_langchain,
    run_pydantic_ai,
)
from tests.hosts.script import FRAMEWORKS, search, stack
from tests.providers.formats import FORMATS


def run(data):
    queries = [each["query"] for each in data.queries("mcp")]
    in_a_scope(data, queries)
    asyncio.run(a_run(data.tools("mcp")[:600]))
    a_step(data)
    many_scopes(data, queries)
    asyncio.run(states(data))


def add_scope(runtime, id, entries):
    agent = runtime.agents.create(id)
    for entry in entries:
        runtime.register(as_tool({**entry, "name": f"{id}_{entry['name']}"}), scope=agent)
    return agent


def in_a_scope(data, queries):
    def double(number: int) -> int:
        """Multiply by two."""

    with indexed(data.scaled(10_000)) as (palette, plain):

        def compare(label, agent):
            searches = {a: partial(palette.search, a, unlock=False) for a in (plain, agent)}
            times = search_times(searches, queries)
            rows.append([label, ms(times[agent]), f"{times[agent] / times[plain]:.2f}"])

        rows = []
        compare("in a scope of 20", add_scope(palette.runtime, "acme", data.tools("mcp")[:20]))
        for label, framework in (("Pydantic AI", run_pydantic_ai), ("LangChain", run_langchain)):

            def step(_, label=label):
                compare(f"in a {label} run", [*palette.runtime.agents][-1])
                return []

            asyncio.run(framework(palette, Script(step), hidden=[double]))
    table(["a search at 10,000 tools", "median", "to a plain one"], rows)


async def a_run(entries):
    """One search and the answer, beside the same two steps with the tools attached directly."""

    def pydantic(palette, entries, model):
        own = pydantic_ai.FunctionToolset(
            pydantic_ai.Tool.from_schema(
                lambda: "", e["name"], e.get("description"), e["inputSchema"]
            )
            for e in entries
        )
        # A capability's tools pass more of the framework's layers, so both are in one.
        attached = PaletteCapability(palette, toolsets=[own]) if palette else Toolset(own)
        return partial(pydantic_ai.Agent(pydantic_model(model), capabilities=[attached]).run, "Go.")

    def langchain(palette, entries, model):
        tools = [
            StructuredTool(
                name=e["name"],
                description=e.get("description") or "",
                args_schema=e["inputSchema"],
                func=lambda: "",
            )
            for e in entries
        ]
        attached = (
            {"middleware": [PaletteMiddleware(palette, tools=tools)]}
            if palette
            else {"tools": tools}
        )
        return partial(
            create_agent(ScriptedChat(script=model), **attached).ainvoke, {"messages": "Go."}
        )

    rows = []
    for label, build in (("Pydantic AI", pydantic), ("LangChain", langchain)):
        with Palette(ToolRuntime()) as palette:
            model, times = Script(), {"direct": [], "palette": []}
            starts = {
                "direct": build(None, entries, model),
                "palette": build(palette, entries, model),
            }
            calls = {
                "direct": (entries[0]["name"], {}),
                "palette": ("tool_search", {"query": "create an issue"}),
            }
            for _ in range(20):
                for way, start in starts.items():
                    model.turns = [calls[way]]
                    times[way].append(await awaited_seconds(start()))
        direct, ours = (median(each[1:]) for each in times.values())
        rows.append([label, ms(direct), ms(ours), ms(ours - direct)])
    table(["two steps with 600 tools", "attached directly", "behind the palette", "added"], rows)


def a_step(data):
    """One call and the next request, with the runtime's other tools hidden."""

    def in_pydantic_ai(**hooks):
        async def play(scenario):
            capabilities = [Hooks(**hooks), PaletteCapability(scenario.palette)]
            await pydantic_ai.Agent(pydantic_model(scenario.model), capabilities=capabilities).run(
                ""
            )

        return play

    plays = {name: stack(name).play for name in FRAMEWORKS} | {
        "Pydantic AI, with a hook on calls": in_pydantic_ai(
            before_tool_execute=lambda ctx, *, args, **_: args
        ),
        "Pydantic AI, with a hook on the tools": in_pydantic_ai(
            prepare_tools=lambda _, tools: tools
        ),
    }

    def step_seconds(play, size):
        entries, times = data.scaled(size), []

        async def model(step):
            times.append(time.process_time())
            call = search(entries[0]["name"]) if len(times) == 1 else ("ping", {})
            return [call] if len(times) < 20 else []

        with indexed(entries, keep=["ping"]) as (palette, _):
            palette.runtime.register(as_tool({"name": "ping", "inputSchema": {"type": "object"}}))
            asyncio.run(play(Scenario(palette, model)))
        return median(later - earlier for earlier, later in pairwise(times[1:]))

    rows = []
    for framework, play in plays.items():
        rounds = [[step_seconds(play, size) for size in (5, 634, 10_000)] for _ in range(3)]
        few, *many = map(median, zip(*rounds, strict=True))
        rows.append([framework, ms(few), *(f"{each / few:.1f}" for each in many)])
    table(["a step", "5 tools", "634, to 5", "10,000, to 5"], rows)


def many_scopes(data, queries):
    entries = data.tools("bfcl")
    with indexed(data.tools("mcp")) as (palette, agent), indexed(data.tools("mcp")) as alone:

        def crowd(label):
            tenants = [
                add_scope(palette.runtime, f"{label}{n}", entries[n : n + 20]) for n in range(1000)
            ]
            for tenant in tenants:
                palette.search(tenant, "weather")
            return tenants

        def leave(tenants):
            while tenants:
                tenants.pop().dispose()

        tenants = crowd("a")
        times = search_times(
            {
                "crowded": partial(palette.search, agent, unlock=False),
                "alone": partial(alone[0].search, alone[1], unlock=False),
            },
            queries,
        )
        leave(tenants)
        with tracing() as held:
            marks = []
            for _ in range(2):
                leave(crowd("a"))
                marks.append(held())
    table(
        ["1,000 scopes of 20 tools", "value"],
        [
            [
                "another agent's search, to one without them",
                f"{times['crowded'] / times['alone']:.2f}",
            ],
            ["bytes that a second thousand leaves behind", f"{marks[1] - marks[0]:,}"],
        ],
    )


async def states(data):
    rows = []
    with indexed(data.tools("mcp")) as (palette, _):
        for format in FORMATS:
            talk = format(palette, palette.runtime.agents.create(format.__name__))
            await talk.search(query="create an issue")
            sizes = [len(json.dumps(each)) for each in (talk.tools.state(), talk.request())]
            rows.append([format.__name__, *(f"{size:,}" for size in sizes)])
    table(["bytes after a search", "`state()`", "the last request"], rows)
