"""What the catalog of names costs: bytes after 30 searches, and CPU for a first request."""

import asyncio
from statistics import median

from palette.providers import ChatTools
from tests.benchmarks.common import indexed, ms, seconds, table
from tests.benchmarks.conversation import context
from tests.providers.formats import Anthropic, Chat, FixedChat

ROLES = {"none": None, "half of the tools": lambda tool: len(tool.name) % 2}


def run(data):
    tools = data.tools("mcp")
    queries = [each["query"] for each in data.queries("mcp") if each["relevant"]]
    searches = {
        "30 loads by name": [{"names": [each["name"]]} for each in tools[::21][:30]],
        "30 queries": [{"query": query} for query in queries[::6][:30]],
    }
    formats = {"`ChatTools`": Chat, "`fixed=True`": FixedChat, "`AnthropicTools`": Anthropic}
    rows = [
        [
            label,
            *(f"{asyncio.run(last_request(kind, tools, asked)):,}" for kind in formats.values()),
        ]
        for label, asked in searches.items()
    ]
    table(["bytes of the last request", *formats], rows)

    rows = []
    for label, role in ROLES.items():
        counts, names = (first_request(data.scaled(10_000), role, size) for size in (0, 16_000))
        rows.append([label, ms(counts), ms(names), f"{names / counts:.2f}"])
    table(["role, at 10,000 tools", "first request, counts only", "with names", "ratio"], rows)


async def last_request(kind, tools, searches):
    with indexed(tools) as (palette, agent):
        conversation = kind(palette, agent)
        for arguments in searches:
            await conversation.search(**arguments)
        return sum(map(len, context(conversation.request())))


def first_request(tools, role, max_catalog_bytes):
    with indexed(tools, max_catalog_bytes=max_catalog_bytes) as (palette, owner):
        if role:
            palette.runtime.restrict(owner, allow=role)

        def request():
            with palette.runtime.agents.create("request", owner) as agent:
                conversation = ChatTools(palette, agent)
                return conversation.instructions, conversation.declare()

        return median(seconds(request) for _ in range(1000))
