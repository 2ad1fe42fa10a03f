"""The peers' own keyword searches. Each class indexes `tools/list` entries, and is then called."""

import asyncio
import os
import re
from importlib.util import find_spec

MOST_RESULTS = 50

os.environ |= {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}


def installed():
    """Return the peers that can be imported, by name."""
    peers = (FastMcp, PydanticAi, LangChain, Ratel, Bm25s)
    return {peer.name: peer.warm for peer in peers if find_spec(peer.module)}


def finished(coroutine):
    """Return the result of a coroutine that never waits. An event loop would add to its time."""
    try:
        next(coroutine.__await__())
    except StopIteration as end:
        return end.value
    raise RuntimeError("This peer's search now waits for something.")


def fields(entries):
    return [(e["name"], e.get("description") or "", e["inputSchema"]) for e in entries]


class Peer:
    @classmethod
    def warm(cls, entries):
        """Return `search(query, k)`. Some peers build their index only at the first search."""
        (search := cls(entries))("first", 1)
        return search


class FastMcp(Peer):
    name = module = "fastmcp"

    def __init__(self, entries):
        from fastmcp.server.transforms.search import BM25SearchTransform
        from fastmcp.tools import Tool

        self.tools = [Tool(name=n, description=d, parameters=s) for n, d, s in fields(entries)]
        self.search = BM25SearchTransform(max_results=MOST_RESULTS)._search  # noqa: SLF001

    def __call__(self, query, k):
        return [each.name for each in finished(self.search(self.tools, query))][:k]


class PydanticAi(Peer):
    name, module = "pydantic-ai", "pydantic_ai"

    def __init__(self, entries):
        from pydantic_ai import FunctionToolset, RunContext, RunUsage, Tool
        from pydantic_ai.models.test import TestModel
        from pydantic_ai.toolsets._tool_search import ToolSearchToolset

        tools = FunctionToolset([Tool.from_schema(dict, *each) for each in fields(entries)])
        self.toolset = ToolSearchToolset(tools.defer_loading(), max_results=MOST_RESULTS)
        self.context = RunContext(deps=None, model=TestModel(), usage=RunUsage())
        self.tool = asyncio.run(self.toolset.get_tools(self.context))["search_tools"]

    def __call__(self, query, k):
        call = self.toolset.call_tool("search_tools", {"queries": [query]}, self.context, self.tool)
        return [each["name"] for each in finished(call)["discovered_tools"]][:k]


class LangChain(Peer):
    name = module = "langchain"

    def __init__(self, entries):
        from langchain.agents.middleware.tool_search import BM25ToolRetriever
        from langchain_core.tools import StructuredTool

        self.tools = [
            StructuredTool(name=name, description=text, args_schema={"properties": {}, **schema})
            for name, text, schema in fields(entries)
        ]
        self.retriever = BM25ToolRetriever(k=MOST_RESULTS)

    def __call__(self, query, k):
        return [each.tool.name for each in self.retriever.retrieve(query, self.tools, None)][:k]


class Ratel(Peer):
    name, module = "ratel", "ratel_ai"

    def __init__(self, entries):
        from ratel_ai import Tool, ToolRegistry

        async def fill():
            await self.registry.register([Tool(n, n, d, s) for n, d, s in fields(entries)])

        self.registry = ToolRegistry()
        asyncio.run(fill())

    def __call__(self, query, k):
        return [each.tool_id for each in self.registry.search(query, k)]


class Bm25s(Peer):
    """A general library. It gets each tool's name, description and top-level parameters."""

    name = module = "bm25s"
    joints = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|_")

    def __init__(self, entries):
        import bm25s
        from Stemmer import Stemmer

        self.tokenize, self.stemmer = bm25s.tokenize, Stemmer("english")
        self.names, self.index = [entry["name"] for entry in entries], bm25s.BM25()
        texts = [self.text(*each) for each in fields(entries)]
        self.index.index(self.terms(texts), show_progress=False)

    def __call__(self, query, k):
        [places], [scores] = self.index.retrieve(
            self.terms([query]), k=min(k, len(self.names)), show_progress=False
        )
        return [self.names[at] for at, score in zip(places, scores, strict=True) if score > 0]

    def terms(self, texts):
        options = {"stopwords": "en", "return_ids": False, "show_progress": False}
        return self.tokenize(
            [self.joints.sub(" ", t) for t in texts], stemmer=self.stemmer, **options
        )

    @staticmethod
    def text(name, description, schema):
        parameters = [
            f"{key} {rules.get('description') or ''}" if isinstance(rules, dict) else key
            for key, rules in (schema.get("properties") or {}).items()
        ]
        return " ".join([name, description, *parameters])
