"""Work that must not grow with the number of tools, at 6,000 of them."""

import asyncio
import gc
import json
import subprocess
import sys
import time
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from palette import Tool, ToolRuntime
from palette.mcp import connect
from palette.providers import AnthropicTools, ChatTools
from tests.benchmarks.common import as_tool, awaited_seconds, indexed, ms, seconds, table

TOOLS, ROLES, ROWS = 6000, 20, 100_000
SERVER = """
import json, sys
tools = json.load(open(sys.argv[1]))
start = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
results = {"initialize": start | {"serverInfo": {"name": "big", "version": "1"}}}
results["tools/list"] = {"tools": tools}
for request in filter(lambda message: "id" in message, map(json.loads, sys.stdin)):
    result = results.get(request["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def run(data):
    entries = data.scaled(TOOLS)
    stall, stall_without_gc = asyncio.run(longest_stall(entries))
    with indexed(entries) as (palette, agent):
        pairs = {
            "a resumed Anthropic request, to one in chat": resumed_requests(palette, entries[0]),
            "one hint and a search, to replacing one tool and a search": hint(
                palette, agent, entries
            ),
            "a result of 100,000 rows, to `json.dumps`": asyncio.run(large_result()),
            "`palette --help`, to importing Typer": help_and_import(),
        }
        questions = questions_to_a_role(palette)
    rows = [
        [name, ms(ours), ms(other), f"{ours / other:.1f}"] for name, (ours, other) in pairs.items()
    ]
    table(["median, at 6,000 tools", "time", "the other", "ratio"], rows)
    table(
        ["at 6,000 tools", ""],
        [
            ["questions to each role after one tool has come", f"{questions:g}"],
            ["the event loop's longest wait while a server connects", ms(stall)],
            ["the same, less Python's garbage collection", ms(stall_without_gc)],
        ],
    )


def resumed_requests(palette, entry):
    def request(kind, state):
        with palette.runtime.agents.create("request") as agent:
            kind(palette, agent, state=state).declare()

    def time_of(kind):
        with palette.runtime.agents.create("first") as agent:
            (tools := kind(palette, agent)).declare()
            search = {"names": [entry["name"]]}
            use = {"type": "tool_use", "id": "1", "name": "tool_search", "input": search}
            if kind is AnthropicTools:
                asyncio.run(tools.answer({"stop_reason": "tool_use", "content": [use]}))
            else:
                palette.unlock(agent, [entry["name"]])
            tools.declare()
            state = tools.state()
        return median(seconds(request, kind, state) for _ in range(200))

    return time_of(AnthropicTools), time_of(ChatTools)


def hint(palette, agent, entries):
    phrases = (f"phrase {number}" for number in count())

    def change_hint():
        hints = {entries[0]["name"]: [next(phrases)]}
        palette.reload(palette.config.model_copy(update={"hints": hints}))
        palette.search(agent, "phrase", unlock=False)

    def replace_tool():
        with palette.runtime.register(as_tool({**entries[0], "name": "spare"})):
            palette.search(agent, "phrase", unlock=False)

    return [median(seconds(each) for _ in range(50)) for each in (change_hint, replace_tool)]


def questions_to_a_role(palette):
    runtime, asked = palette.runtime, []
    tenants = [runtime.agents.create(f"tenant{n}", tenant=f"tenant{n}") for n in range(ROLES)]
    for tenant in tenants:
        runtime.restrict(tenant, allow=lambda tool: not asked.append(tool))
        palette.search(tenant, "zzzz")
    asked.clear()
    runtime.register(Tool(name="new", handler=repr))
    for tenant in tenants:
        palette.search(tenant, "zzzz")
    return len(asked) / ROLES


async def large_result():
    rows = [{"id": n, "name": f"row {n}", "price": n / 7, "tags": ["a"]} for n in range(ROWS)]
    (runtime := ToolRuntime()).register(Tool(name="rows", handler=lambda call: rows))
    ours = median([await awaited_seconds(runtime.execute("rows")) for _ in range(7)])
    return ours, median(seconds(json.dumps, rows) for _ in range(7))


def help_and_import():
    def start(*arguments):
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    commands = ["-m", "palette", "--help"], ["-c", "import typer"]
    return [median(seconds(start, *each) for _ in range(9)) for each in commands]


async def longest_stall(entries):
    waits, collections = [], []

    def note_collection(phase, _):
        collections.append(time.perf_counter() * (1 if phase == "stop" else -1))

    async def tick():
        while True:
            collections.clear()
            wait = await awaited_seconds(asyncio.sleep(0))
            waits.append((wait, wait - sum(collections)))

    gc.callbacks.append(note_collection)
    with TemporaryDirectory() as folder, indexed([]) as (palette, _):
        Path(folder, "tools.json").write_text(json.dumps(entries))
        server = {"command": sys.executable, "args": ["-c", SERVER, f"{folder}/tools.json"]}
        ticking = asyncio.create_task(tick())
        async with connect(palette.runtime, {"big": server}):
            await asyncio.sleep(0.01)
            ticking.cancel()
            assert len(palette.runtime.tools()) > 0.99 * len(entries)
    gc.callbacks.remove(note_collection)
    return map(max, zip(*waits, strict=True))
