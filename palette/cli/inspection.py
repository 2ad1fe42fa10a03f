"""`palette inspect`: what a catalogue costs, and what is wrong with it."""

from typing import Any

from palette import Palette, ToolSchema
from palette.cli.output import declared_bytes, out, plain, print_json, print_table, request_bytes
from palette.session import Adaptation


def inspect_catalogue(palette: Palette, as_json: bool) -> None:
    tools = [tool for tool in palette.runtime.tools() if not tool.exempt]
    groups: dict[str, list[ToolSchema]] = {}
    for tool in tools:
        groups.setdefault(tool.group or "other", []).append(tool.declaration())
    problems = [problem for tool in tools for problem in Adaptation(tool).problems]
    with palette.runtime.agents.create("inspect") as agent:
        report: dict[str, Any] = {
            "groups": [
                {"name": name, "tools": len(schemas), "bytes": declared_bytes(schemas)}
                for name, schemas in sorted(groups.items())
            ],
            "tools": len(tools),
            "bytes_without_palette": sum(map(declared_bytes, groups.values())),
            "bytes_with_palette": request_bytes(palette, agent),
            "problems": [problem._asdict() for problem in problems],
        }
    if as_json:
        print_json(report)
        return
    full, small = report["bytes_without_palette"], report["bytes_with_palette"]
    print_table(["group", "tools", "bytes"], [[*group.values()] for group in report["groups"]])
    out.print(
        f"\nWithout the palette, each request declares {len(tools):,} tools in {full:,} bytes."
    )
    share = f" ({small / full:.1%})" if full else ""
    out.print(f"With it, a new agent's tools and catalog text take {small:,} bytes{share}.\n")
    for name, provider, outcome, reason in problems:
        out.print(plain(f"{name}: {outcome} ({provider}): {reason}.", "yellow"))
    if not problems:
        out.print("No provider is known to reject any of these tools.")
