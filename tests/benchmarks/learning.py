"""What a journal gains on queries that it has not seen, and what it costs."""

import asyncio
import json
import random
import sqlite3
import time
import tracemalloc
from contextlib import closing
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from palette import ToolResult
from palette.journal import Journal
from tests.benchmarks.common import indexed, ms, shown, table
from tests.benchmarks.speed import search_times

SEEDS = range(3)


def run(data):
    scores, rankers = {}, [palette, ratel] if "ratel" in data.peers() else [palette]
    for seed in SEEDS:
        for label, name, log, asked in splits(data, random.Random(seed)):
            logged = {each["relevant"][0] for each in log}
            queries = [each["query"] for each in asked]
            for ranker in rankers:
                rankings = ranker(data.tools(name), log, queries)
                for each, *pair in zip(asked, *rankings, strict=True):
                    right = set(each["relevant"])
                    hits = [not right.isdisjoint(names[:k]) for k in (1, 8) for names in pair]
                    scores.setdefault((label, ranker.__name__, "all"), []).append(hits)
                    if right.isdisjoint(logged):
                        scores.setdefault((label, ranker.__name__, "never logged"), []).append(hits)
    rows = [
        [*key, "{:.0f} → {:.0f}".format(*rates[:2]), "{:.0f} → {:.0f}".format(*rates[2:])]
        for key, hits in sorted(scores.items())
        for rates in [[100 * fmean(column) for column in zip(*hits, strict=True)]]
    ]
    table(["log", "ranker", "tools asked for", "hit@1, %", "hit@8, %"], rows)
    cost(data)


def splits(data, chance):
    for name, size in (("metatool", 300), ("metatool", 85), ("bfcl", 300)):
        queries = chance.sample(data.queries(name), 600)
        yield f"{size} of {name}", name, queries[:size], queries[size:]
    hints = json.loads((data.folder / "mcp/hints.json").read_bytes())
    tools = chance.sample(sorted(hints), 300)
    log = [{"query": phrase, "relevant": [tool]} for tool in tools for phrase in hints[tool]]
    yield "900 hints of mcp", "mcp", log, [each for each in data.queries("mcp") if each["relevant"]]


def play(palette, query, tool):
    with palette.runtime.agents.create("logged") as agent:
        palette.search(agent, query)
        palette.unlock(agent, [tool])
        agent.execute_sync(tool, {})


def palette(tools, log, queries):
    with TemporaryDirectory() as folder, indexed(tools, max_query_chars=10_000) as (ours, agent):
        ours.runtime.around(succeed)
        before = [shown(ours.search(agent, query, unlock=False)) for query in queries]
        with Journal(ours, Path(folder, "db")):
            for each in log:
                play(ours, each["query"], each["relevant"][0])
            return before, [shown(ours.search(agent, query, unlock=False)) for query in queries]


async def succeed(call, proceed):
    return ToolResult(text="done")  # the logs have no arguments


def ratel(tools, log, queries):
    from ratel_ai import IntentGraph, Tool, ToolRegistry

    registry = ToolRegistry()
    entries = [
        Tool(t["name"], t["name"], t.get("description") or "", t["inputSchema"]) for t in tools
    ]

    async def register():
        await registry.register(entries)

    asyncio.run(register())
    before = [[hit.tool_id for hit in registry.search(query, 8)] for query in queries]
    registry.experimental_enable_adaptive_ranking(IntentGraph())
    for each in log:
        registry.search(each["query"], 8)
        call = {"type": "invoke_start", "tool_id": each["relevant"][0], "args_size_bytes": 0}
        registry.record_event(call)
    return before, [[hit.tool_id for hit in registry.search(query, 8)] for query in queries]


def multiply_rows(path, times):
    with closing(sqlite3.connect(path)) as connection, connection:
        for name in ("palette_searches", "palette_calls"):
            columns = [row[1] for row in connection.execute(f"PRAGMA table_info({name})")]
            changed = {"id": "NULL", "conversation": "conversation || ?"}
            copied = ", ".join(changed.get(column, column) for column in columns)
            [(count,)] = connection.execute(f"SELECT count(*) FROM {name}")
            for copy in range(1, times):
                statement = f"INSERT INTO {name} SELECT {copied} FROM {name} WHERE rowid <= ?"
                connection.execute(statement, (copy, count))


def cost(data):
    """50,000 different searches, each followed by a call. Copies make that 1,000,000 rows."""
    tools, chance = data.tools("mcp"), random.Random(0)
    hints = json.loads((data.folder / "mcp/hints.json").read_bytes())
    phrases = [(phrase, tool) for tool in hints for phrase in hints[tool]]
    with TemporaryDirectory() as folder, indexed(tools) as (ours, agent), indexed(tools) as plain:
        ours.runtime.around(succeed)
        with Journal(ours, path := Path(folder, "db")):
            for phrase, tool in islice(cycle(phrases), 50_000):
                play(ours, f"{phrase} {chance.choice(phrases)[0]}", tool)
        multiply_rows(path, times=10)
        start = time.perf_counter()
        with Journal(ours, path):
            opening = time.perf_counter() - start
            searches = {"journal": partial(ours.search, agent, unlock=False)}
            searches["plain"] = partial(plain[0].search, plain[1], unlock=False)
            times = search_times(searches, [each["query"] for each in data.queries("mcp")])
        tracemalloc.start()
        with Journal(ours, path):
            memory = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    row = [f"{times['journal'] / times['plain']:.2f}", ms(opening), f"{memory / 1e6:.0f} MB"]
    table(["a search, to a plain one", "opening", "memory"], [row])
