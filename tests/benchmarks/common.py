"""The data sets, the peers, and printing."""

import json
import time
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

from palette import Palette, PaletteConfig, Tool, ToolRuntime
from tests.benchmarks import generated, peers

SETS = ("mcp", "bfcl", "metatool")


class Data(NamedTuple):
    """The real data in a folder, or generated tools and queries if there is none."""

    folder: Path | None
    chart: Path | None

    def peers(self):
        """From each peer's name to a function that indexes tools and returns `search(query, k)`."""
        return peers.installed()

    def tools(self, name):
        if self.folder is None:
            return generated.tools(name)
        if name != "mcp":
            text = (self.folder / name / "tools.json").read_bytes()
            # BFCL has a tool of our own tool's name. No query asks for it.
            return json.loads(text.replace(b'"tool_search"', b'"tool_search_"'))["tools"]
        return [
            {**entry, "name": f"mcp__{file.stem}__{entry['name']}"}
            for file in sorted((self.folder / "mcp" / "servers").glob("*.json"))
            for entry in json.loads(file.read_bytes())["tools"]
        ]

    def queries(self, name):
        if self.folder is None:
            return generated.queries(name)
        lines = (self.folder / name / "queries.jsonl").read_bytes().splitlines()
        return [json.loads(line) for line in lines]

    def scaled(self, size):
        """The three sets, then copies of them under other names."""
        real = [entry for name in SETS for entry in self.tools(name)]
        copies = (
            {**entry, "name": entry["name"] + f"_copy{copy}" * bool(copy)}
            for copy in count()
            for entry in real
        )
        return [*islice(copies, size)]


def as_tool(entry, handler=lambda call: "done"):
    return Tool(
        name=entry["name"],
        description=entry.get("description") or "",
        parameters=entry["inputSchema"],
        annotations=entry.get("annotations"),
        handler=handler,
    )


def runtime_with(entries, **options):
    runtime = ToolRuntime()
    for entry in entries:
        runtime.register(as_tool(entry, **options))
    return runtime


@contextmanager
def indexed(entries, **settings):
    """A palette whose index is built, and an agent."""
    runtime = runtime_with(entries)
    with Palette(runtime, PaletteConfig(**settings)) as palette:
        palette.search(agent := runtime.agents.create("agent"), "warm up", unlock=False)
        yield palette, agent


def shown(result):
    """What a search loads, and then what it lists."""
    return [each.name for each in (*result.matches, *result.related)]


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


async def awaited_seconds(awaitable):
    start = time.perf_counter()
    await awaitable
    return time.perf_counter() - start


def ms(duration):
    return f"{duration * 1000:,.0f} ms" if duration >= 0.1 else f"{duration * 1000:.3g} ms"


def table(headings, rows):
    rule = ["---", *["---:"] * (len(headings) - 1)]
    for row in (headings, rule, *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
