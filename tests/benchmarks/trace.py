"""What a trace adds to an agent's work, and how long a large one takes to draw."""

import asyncio
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from palette.trace import Trace
from tests.benchmarks.common import awaited_seconds, indexed, ms, seconds, table

EVENTS = 100_000


def run(data):
    with TemporaryDirectory() as folder:
        asyncio.run(measure(data, Path(folder, "trace.jsonl")))


async def measure(data, path):
    entries, queries = data.tools("mcp"), [each["query"] for each in data.queries("mcp")]
    ping = {"name": "ping", "inputSchema": {"type": "object"}}
    with indexed([*entries, ping], keep=["ping"]) as (palette, root):

        async def agents_life(query):
            with palette.runtime.agents.create("worker", root) as agent:
                return {
                    "a search": await awaited_seconds(
                        agent.execute("tool_search", {"query": query})
                    ),
                    "a call": await awaited_seconds(agent.execute("ping")),
                }

        plain, traced = [], []
        for _ in range(10):
            plain += [await agents_life(query) for query in queries]
            with Trace(palette, path):
                traced += [await agents_life(query) for query in queries]
        rows = []
        for step in plain[0]:
            before, after = (median(each[step] for each in times) for times in (plain, traced))
            rows.append([step, ms(before), ms(after), f"{after / before - 1:.0%}"])
        table(["median, by a new agent", "plain", "traced", "added"], rows)
        with Trace(palette, path):
            while (events := path.read_bytes().count(b"\n")) < EVENTS:
                for query in queries:
                    await agents_life(query)
    command = [sys.executable, "-m", "palette", "trace", path]
    drawing = seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    table(["`palette trace`", "time"], [[f"{events:,} events", ms(drawing)]])
