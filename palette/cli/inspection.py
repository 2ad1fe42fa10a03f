"""`palette inspect`: whether a palette saves money on a set of tools, and what providers reject."""

from typing import Any

from palette import Palette, PaletteConfig, Tool, ToolRuntime, ToolSchema
from palette.cli.comparison import compare
from palette.cli.conversation import TEXT_BYTES, Assumptions
from palette.cli.output import (
    declared_bytes,
    no_repeated_logs,
    out,
    plain,
    print_table,
    request_bytes,
)
from palette.session import Adaptation


@no_repeated_logs()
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
        **compare(runtime, config, tools, assumptions),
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
        f"conversation (--tasks), and a price of {cached_price:g} for a cached token "
        "(--cached-price).\nEach task loads one tool and calls it once. Messages and results have "
        f"{TEXT_BYTES} bytes, and the start of the prompt is cached already.\n"
    )
    providers = report["providers"]
    rows = [
        [
            *(each[key] for key in ("way", "requests", "bytes")),
            *(f"{provider['relative_cost'][each['way']]:.0%}" for provider in providers),
        ]
        for each in report["conversations"]
    ]
    print_table(["one conversation", "requests", "bytes", *(p["name"] for p in providers)], rows)
    out.print("\nThe costs are modelled, by each provider's cache rules.")
    for provider in providers:
        out.print(plain(f"{provider['name']}: {provider['verdict']}", "bold"))
