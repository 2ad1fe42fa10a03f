"""The modelled bill of a job, with the palette and with the frameworks' own tool searches.

The frameworks' real model classes send their requests to a server on loopback, and each is billed
by its provider's cache rules. `agents` builds the agents, and `models` scripts what a model does.
"""

import asyncio
import random
from statistics import fmean

from palette.cli.billing import ANTHROPIC, GEMINI, OPENAI, PromptCache, output_cost
from tests.benchmarks.common import table
from tests.benchmarks.cost import agents, models
from tests.hosts.model_server import ModelServer

RULES = {"anthropic": ANTHROPIC, "openai": OPENAI, "gemini": GEMINI}
JOBS = {"one agent": 0, "a lead and two sub-agents": 2}
RUNS = 6
TOOLS_IN_A_TASK = 3


async def bills(server, entries, tasks, maker, way, sub_agents):
    """Returns a job's mean cost with an empty cache, and with one that the other jobs have used."""
    size, runs = max(sub_agents, 1), []
    jobs = [tasks[at : at + size] for at in range(0, size * RUNS, size)]
    with way.open(entries, maker, server.url) as run:
        for number, job in enumerate(jobs):
            server.requests.clear()
            server.script = script = models.Script(server, way.behaviour, job, sub_agents)
            await run(f"Job {number}. {models.request_for(job)}", job, sub_agents)
            bodies = server.requests
            if way.label == agents.CALLS_ALONE:  # as if the model knew its tools by heart
                bodies = [body | {"tools": []} for body in bodies]
            runs.append([*zip(bodies, script.replies, strict=True)])

    def cost(cache, exchanges):
        return sum(cache.bill(body).cost + output_cost(reply) for body, reply in exchanges)

    shared = PromptCache(RULES[maker])
    warm = [cost(shared, each) for each in runs][1:]
    cold = [cost(PromptCache(RULES[maker]), each) for each in runs][1:]
    return {"cold": fmean(cold), "warm": fmean(warm)}


async def compare(data):
    entries, queries = data.tools("mcp"), [each for each in data.queries("mcp") if each["relevant"]]
    random.Random(0).shuffle(queries)
    by_tool = [*{each["relevant"][0]: each["query"] for each in queries}.items()]
    tasks = [dict(by_tool[at : at + TOOLS_IN_A_TASK]) for at in range(0, 60, TOOLS_IN_A_TASK)]
    rows = []
    with ModelServer() as server:
        for maker, rules in RULES.items():
            for job, sub_agents in JOBS.items():
                costs = {}
                for way in agents.ways():
                    found = await bills(server, entries, tasks, maker, way, sub_agents)
                    costs.setdefault(way.label, []).append(found)
                rows += [row(f"{rules.name}, {job}, {c}", costs, c) for c in ("warm", "cold")]
    table(["Cost", *costs, "added, to the best peer's"], rows)


def row(case, costs, cache):
    best = {label: min(each[cache] for each in found) for label, found in costs.items()}
    alone, peer = best[agents.CALLS_ALONE], min(best["LangChain"], best["Pydantic AI"])
    added = (best[agents.BY_NAME] - alone) / (peer - alone)
    return [case, *(f"{cost:,.0f}" for cost in best.values()), f"{added:.2f}"]


def run(data):
    asyncio.run(compare(data))
