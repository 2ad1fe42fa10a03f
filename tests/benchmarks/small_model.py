"""A weak model on llama.cpp, with all tools declared and with `small_model=True`."""

import asyncio
import json
from collections import Counter

from palette import Palette, PaletteConfig
from palette.providers import ChatTools
from tests.benchmarks.common import runtime_with, table
from tests.llama.server import LlamaServer

MAX_REQUESTS = 3
MAX_REPLY_TOKENS = 90


def work(server, entries, task, variant):
    """Plays one task until a tool has run. Returns its outcome, requests and tokens."""
    ran, tally = [], Counter()
    runtime = runtime_with(entries, handler=lambda call: ran.append(call.name))
    config = PaletteConfig(keep=["*"] if variant == "all tools" else [])
    with Palette(runtime, config) as palette, runtime.agents.create("agent") as agent:
        if variant == "all tools":
            runtime.filter_requests(lambda agent, name: name != "tool_search")
        tools = ChatTools(palette, agent, small_model=variant != "all tools")
        messages = [{"role": "user", "content": task["query"]}]
        if tools.instructions:
            messages.insert(0, {"role": "system", "content": tools.instructions})
        if variant == "small_model, first search misses":
            with runtime.restrict(agent, deny=lambda tool: tool.name in task["relevant"]):
                tools.declare(messages)
        while not ran and messages[-1]["role"] != "assistant" and tally["requests"] < MAX_REQUESTS:
            request = {"tools": tools.declare(messages), "max_tokens": MAX_REPLY_TOKENS}
            reply = server.complete(messages=messages, **request)
            if not reply.is_success:
                break
            tally.update(requests=1, tokens=reply.json()["usage"]["total_tokens"])
            messages += asyncio.run(tools.answer(reply.json()))
    is_right = {*ran} & {*task["relevant"]}
    return tally + Counter(right=bool(is_right), wrong=bool({*ran} - is_right))


def run(data):
    simple = json.loads((data.folder / "mcp" / "simple-tasks.json").read_bytes())
    entries = [entry for entry in data.tools("mcp") if entry["name"] in simple["tools"]]
    rows = []
    with LlamaServer(context_tokens=8192) as server:
        for variant in ("all tools", "small_model", "small_model, first search misses"):
            total = sum((work(server, entries, t, variant) for t in simple["tasks"]), Counter())
            rows.append(
                [variant, *(total[key] for key in ("right", "wrong", "requests", "tokens"))]
            )
    tasks = len(simple["tasks"])
    table(
        ["Variant", f"A right tool ran, of {tasks}", "A wrong tool ran", "Requests", "Tokens"], rows
    )
