"""What a 30-step conversation puts in the model's context, and how much of it can be cached."""

import asyncio
import json
import time
from itertools import pairwise, takewhile
from statistics import median

from palette import Palette
from tests.benchmarks.common import ms, runtime_with, table
from tests.providers.formats import Anthropic, Chat, FixedChat, Responses

TASKS = 10  # each is a search and two calls


def run(data):
    tools = data.tools("mcp")
    takes_nothing = {t["name"] for t in tools if not t["inputSchema"].get("required")}
    tasks = []
    with Palette(runtime := runtime_with(tools)) as palette:
        agent = runtime.agents.create("probe")
        for each in data.queries("mcp"):
            found = {m.name for m in palette.search(agent, each["query"], unlock=False).matches}
            if right := sorted(found & takes_nothing & set(each["relevant"])):
                tasks.append((each["query"], right[0]))
    tasks = tasks[:: len(tasks) // TASKS][:TASKS]
    formats = {
        "`ChatTools`": Chat,
        "`ChatTools(fixed=True)`": FixedChat,
        "`AnthropicTools`": Anthropic,
        "`ResponsesTools`": Responses,
    }
    talks = {"no palette": plain(tools, tasks)}
    talks |= {name: asyncio.run(talk(kind, tools, tasks)) for name, kind in formats.items()}
    rows = []
    for name, contexts in talks.items():
        sizes = [sum(map(len, context)) for context in contexts]
        kept = sum(shared_prefix(*pair) for pair in pairwise(contexts))
        figures = (len(contexts), sizes[0], sizes[-1], sum(sizes), sum(sizes) - kept)
        rows.append([name, *(f"{n:,}" for n in figures), f"{kept / sum(sizes[:-1]):.0%}"])
    table(["bytes", "requests", "first", "last", "all", "not cached", "prefix kept"], rows)
    queries = [each["query"] for each in data.queries("mcp")]
    rows = [[n, ms(asyncio.run(loop_cpu(kind, tools, queries)))] for n, kind in formats.items()]
    table(["a search and a call", "CPU on the event loop"], rows)


def result(call):
    return "x" * 500


def encoded(item):
    return json.dumps(item, separators=(",", ":"), ensure_ascii=False).encode()


def shared_prefix(before, after):
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False))
    return sum(len(item) for item, _ in pairs)


def context(request):
    """In the providers' order. A deferred tool counts only where a result refers to it."""
    deferred = {tool["name"]: tool for tool in request["tools"] if tool.get("defer_loading")}
    items = [tool for tool in request["tools"] if not tool.get("defer_loading")]
    items.append(request.get("system") or request.get("instructions") or "")
    for message in request.get("messages") or request["input"]:
        items.append(message)
        for block in message["content"] if isinstance(message.get("content"), list) else ():
            parts = block["content"] if isinstance(block.get("content"), list) else ()
            items += [deferred[part["tool_name"]] for part in parts if "tool_name" in part]
    return [*map(encoded, items)]


async def talk(kind, tools, tasks):
    with Palette(runtime := runtime_with(tools, handler=result)) as palette:
        conversation, contexts = kind(palette, runtime.agents.create("agent")), []
        for query, name in tasks:
            contexts.append(context(conversation.request()))
            await conversation.search(query=query)
            for _ in range(2):
                contexts.append(context(conversation.request()))
                assert result(None) in await conversation.call(name)
        return contexts


def plain(tools, tasks):
    """Every tool in every request, and the same calls without the searches."""
    declared = [{"type": "function", "function": dict(s)} for s in runtime_with(tools).schemas()]
    messages, contexts = [{"role": "user", "content": "Go."}], []
    for _, name in tasks * 2:
        contexts.append(context({"tools": declared, "messages": messages}))
        call = {"id": "call", "type": "function", "function": {"name": name, "arguments": "{}"}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": "call", "content": result(None)})
    return contexts


async def loop_cpu(kind, tools, queries):
    """The event loop's CPU time for a search and a call, with their three requests."""
    with Palette(runtime := runtime_with(tools)) as palette:
        times = []
        for query in queries:
            with runtime.agents.create("agent") as agent:
                start, conversation = time.thread_time(), kind(palette, agent)
                conversation.request()
                await conversation.search(query=query)
                conversation.request()
                await conversation.turn((next(iter(palette.unlocked(agent)), "none"), {}))
                conversation.request()
                times.append(time.thread_time() - start)
        return median(times)
