"""`palette search`: what a query finds for a new agent."""

from palette import Palette, PaletteConfig, ToolRuntime
from palette.cli.output import one_line, out, plain, print_json


def print_search(runtime: ToolRuntime, config: PaletteConfig, query: str, json: bool) -> None:
    with Palette(runtime, config) as palette:
        result = palette.search(runtime.agents.create("search"), query)
    if json:
        print_json(result.model_dump(by_alias=True))
        return
    for place, match in enumerate(result.matches, start=1):
        out.print(plain(f"{place}. {match.name}", "bold"))
        out.print(plain(f"   {one_line(match.description, max(out.width - 3, 40))}", "dim"))
    for line in result.notes():
        out.print(plain(line, "dim"))
    if result.already_loaded:
        out.print(plain(f"In the baseline: {', '.join(result.already_loaded)}"))
    elif not result.matches and not result.related:
        out.print("No tool matches.")
