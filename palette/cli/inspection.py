"""`palette inspect`: whether a palette saves money on a set of tools, and what providers reject."""

import asyncio
import math
from typing import Any

from palette import Palette, PaletteConfig, Tool, ToolRuntime, ToolSchema
from palette.cli.conversation import TEXT_BYTES, Assumptions, Usage, play
from palette.cli.output import declared_bytes, out, plain, print_table, request_bytes
from palette.session import Adaptation, Fixed, Growing, Listing, Session

_WITHOUT = "without the palette"


def inspect_tools(
    all_tools: list[Tool], config: PaletteConfig, assumptions: Assumptions
) -> dict[str, Any]:
    tools = [tool for tool in all_tools if not tool.exempt]
    groups: dict[str, list[ToolSchema]] = {}
    # A new runtime, as the user's guards may reject an agent that has no user.
    runtime = ToolRuntime()
    for tool in tools:
        groups.setdefault(tool.group or "other", []).append(tool.declaration())
        runtime.register(tool)
    with Palette(runtime, config) as palette, runtime.agents.create("inspect") as agent:
        first_request = request_bytes(palette, agent)
    usages = _compare(runtime, config, tools, assumptions)
    plain_cost = usages[_WITHOUT].cost
    return {
        "groups": [
            {"name": name, "tools": len(schemas), "bytes": declared_bytes(schemas)}
            for name, schemas in sorted(groups.items())
        ],
        "tools": len(tools),
        "bytes_without_palette": sum(map(declared_bytes, groups.values())),
        "bytes_with_palette": first_request,
        "problems": [problem._asdict() for tool in tools for problem in Adaptation(tool).problems],
        "assumptions": assumptions._asdict(),
        "conversations": [
            {"way": way, "requests": requests, "bytes": size, "relative_cost": cost / plain_cost}
            for way, (requests, size, cost) in usages.items()
        ],
        "verdict": _verdict(usages),
    }


def print_inspection(report: dict[str, Any]) -> None:
    print_table(["group", "tools", "bytes"], [[*group.values()] for group in report["groups"]])
    out.print()
    for problem in report["problems"]:
        out.print(plain("{tool}: {outcome} ({provider}): {reason}.".format(**problem), "yellow"))
    if not report["problems"]:
        out.print("No provider is known to reject any of these tools.")
    prompt_bytes, tasks, cached_price = report["assumptions"].values()
    out.print(
        f"\nWithout the palette, each request declares {report['tools']:,} tools in "
        f"{report['bytes_without_palette']:,} bytes.\nWith it, a new agent's tools and catalog "
        f"take {report['bytes_with_palette']:,} bytes, and each search adds a request.\n\n"
        f"Assumed: a system prompt of {prompt_bytes:,} bytes (--prompt-bytes), {tasks} tasks in a "
        f"conversation (--tasks), and a price of {cached_price:g} for a cached byte "
        "(--cached-price).\nEach task loads one tool and calls it once. Messages and results have "
        f"{TEXT_BYTES} bytes, and the start of the prompt is cached already.\n"
    )
    rows = [
        [each["way"], each["requests"], each["bytes"], f"{each['relative_cost']:.0%}"]
        for each in report["conversations"]
    ]
    print_table(["one conversation", "requests", "bytes", "cost"], rows)
    out.print(plain(f"\n{report['verdict']}", "bold"))


def _compare(
    runtime: ToolRuntime, config: PaletteConfig, tools: list[Tool], assumptions: Assumptions
) -> dict[str, Usage]:
    # Pick one tool for each task, evenly spaced through the list.
    spread = [(2 * task + 1) / (2 * assumptions.tasks) for task in range(assumptions.tasks)]
    needed = [tools[int(share * len(tools))] for share in spread]

    def usage(settings: PaletteConfig, listing: Listing) -> Usage:
        with Palette(runtime, settings) as palette, runtime.agents.create("inspect") as agent:
            session = Session(palette, agent, listing=listing)
            return asyncio.run(play(palette, session, needed, assumptions))

    names = {tool.name for tool in tools}
    # This filter removes `tool_search`.
    with runtime.filter_requests(lambda _, name: name in names):
        without = usage(PaletteConfig(keep=["*"]), Fixed(limit=math.inf))
    return {
        _WITHOUT: without,
        "with a growing list": usage(config, Growing()),
        "with a fixed list": usage(config, Fixed()),
    }


def _verdict(usages: dict[str, Usage]) -> str:
    without = usages[_WITHOUT]
    way = min(sorted(usages.keys() - {_WITHOUT}), key=lambda way: usages[way].cost)
    change = usages[way].cost / without.cost - 1
    extra = usages[way].requests - without.requests
    requests = f"{extra} more request{'' if extra == 1 else 's'}"
    if change > -0.005:  # any smaller saving would be shown as 0%
        return (
            f"You are better off without the palette: even {way}, this conversation costs "
            f"{abs(change):.0%} more and takes {requests}."
        )
    return f"The palette saves {-change:.0%} of this conversation's cost {way}, for {requests}."
