"""What two tiers and hints do for hits and bytes, on the mcp set."""

import asyncio
import json
from statistics import fmean

from huggingface_hub import snapshot_download

from palette.cli.evaluation import search_bytes
from tests.benchmarks.common import indexed, table


def run(data):
    tools, hints = data.tools("mcp"), json.loads((data.folder / "mcp/hints.json").read_bytes())
    queries = [each for each in data.queries("mcp") if each["relevant"]]

    def rate(found):
        pairs = zip(queries, found, strict=True)
        return f"{100 * fmean(not set(q['relevant']).isdisjoint(names) for q, names in pairs):.1f}"

    def measure(tools, **settings):
        with indexed(tools, **settings) as (palette, agent):
            results = [palette.search(agent, each["query"], unlock=False) for each in queries]
            size = fmean(search_bytes(palette.runtime, result) for result in results)
        loaded = [[match.name for match in result.matches] for result in results]
        shown = [[each.name for each in (*r.matches, *r.related)] for r in results]
        return [rate(each[:1] for each in loaded), rate(loaded), rate(shown), f"{size:,.0f}"]

    headings = ["first, %", "loaded, %", "loaded or listed, %", "bytes"]
    rows = [[size, *measure(tools, max_load_bytes=size)] for size in (None, 2500)]
    table(["`max_load_bytes`", *headings], rows)
    rows = [
        [f"{ranker}, {label}", *measure(some, ranker=ranker, hints=given, max_load_bytes=None)[:2]]
        for ranker in ("lexical", "semantic")
        for label, some, given in (
            ("no hints", tools, {}),
            ("hints", tools, hints),
        )
    ]
    if "ratel" in data.peers():
        found = asyncio.run(ratel_hybrid(tools, queries))
        rows.append(["ratel, hybrid, no hints", rate(each[:1] for each in found), rate(found)])
    table(["ranker", "hit@1, %", "hit@8, %"], rows)


async def ratel_hybrid(tools, queries):
    """With the weights that our default model is an ONNX export of."""
    from ratel_ai import Tool, ToolRegistry

    files = ["config.json", "tokenizer.json", "model.safetensors", "1_Pooling/config.json"]
    folder = snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=files)
    registry = ToolRegistry(method="hybrid", local=folder, pooling="mean")
    await registry.register(
        [Tool(t["name"], t["name"], t.get("description") or "", t["inputSchema"]) for t in tools]
    )
    hits = [await registry.search_async(each["query"], 8, method="hybrid") for each in queries]
    return [[hit.tool_id for hit in each] for each in hits]
