"""Search, change and agent times, beside the peers."""

from functools import partial
from statistics import median

from tests.benchmarks.common import as_tool, indexed, ms, seconds, table


def run(data):
    queries = [each["query"] for each in data.queries("mcp")]
    peers = data.peers()
    columns = {name: [] for name in ("palette", *peers)}
    lifetimes = []
    for tools in (data.tools("mcp"), data.scaled(10_000)):
        with indexed(tools) as (palette, agent):
            searches = {"palette": partial(palette.search, agent, unlock=False)}
            searches |= {name: partial(build(tools), k=8) for name, build in peers.items()}
            for rounds in (1, 5):  # the first round has queries that no index has seen
                for name, time in search_times(searches, queries, rounds).items():
                    columns[name].append(time)
            lifetimes.append(median(seconds(live, palette.runtime) for _ in range(5000)))
            if len(tools) == 10_000:
                extra = [{**e, "name": f"late_{n}"} for n, e in enumerate(tools[:200])]
                times = [
                    seconds(add, palette, agent, *p) for p in zip(extra, queries, strict=False)
                ]
                columns["palette"].append(median(times))
                for name, build in peers.items():
                    columns[name].append(seconds(build, [*tools, extra[0]]))
    best = [min(times) for times in zip(*(columns[name] for name in peers), strict=True)]
    ratios = [
        f"{theirs / ours:,.1f}x" for theirs, ours in zip(best, columns["palette"], strict=True)
    ]
    table(
        [
            "median",
            "634 tools, new queries",
            "warm",
            "10,000, new queries",
            "warm",
            "add a tool and search, 10,000",
        ],
        [
            *([name, *map(ms, times)] for name, times in columns.items()),
            ["fastest peer / palette", *ratios],
        ],
    )
    table(
        ["median", "634 tools", "10,000", "ratio"],
        [["create, list, dispose", *map(ms, lifetimes), f"{lifetimes[1] / lifetimes[0]:.2f}"]],
    )
    role_times(data, queries)


def role_times(data, queries):
    """A new agent for each search, below an owner with a role and below one without."""
    roles = {
        "none": None,
        "half of the tools": lambda tool: len(tool.name) % 2,
        "one server": lambda tool: tool.group == "github",
    }
    with indexed(data.scaled(10_000)) as (palette, _):
        for name, role in roles.items():
            owner = palette.runtime.agents.create(name)
            if role:
                palette.runtime.restrict(owner, allow=role)

        def search(owner, query):
            with palette.runtime.agents.create("request", owner) as agent:
                palette.search(agent, query)

        times = search_times({name: partial(search, name) for name in roles}, queries)
    rows = [[name, ms(time), f"{time / times['none']:.2f}"] for name, time in times.items()]
    table(["role, at 10,000 tools", "a new agent's search", "ratio"], rows)


def search_times(searches, queries, rounds=5):
    """They take turns, so that a busy moment slows all alike. A slow one gets fewer queries."""
    times = {name: [] for name in searches}
    for _ in range(rounds):
        for name, search in searches.items():
            asked = queries if seconds(search, queries[0]) < 0.02 else queries[::20]
            times[name] += [seconds(search, query) for query in asked]
    return {name: median(each) for name, each in times.items()}


def live(runtime):
    with runtime.agents.create("brief") as agent:
        runtime.schemas(agent)


def add(palette, agent, entry, query):
    palette.runtime.register(as_tool(entry))
    palette.search(agent, query, unlock=False)
