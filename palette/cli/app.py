"""The commands and their options. Each imports its code when it runs, for a quick start."""

import io
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from palette.cli import gateway_commands
from palette.cli.options import Config, Hints, Json, McpConfig, Tools, user_path
from palette.version import __version__

app = typer.Typer(
    help="Tool discovery for LLM agents: a small baseline, tool_search, and the rest on demand.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(gateway_commands.commands)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        app(prog_name="palette")
    except (ValueError, ModuleNotFoundError) as error:
        from palette.cli.output import err, plain

        err.print(plain(f"error: {error}", "red"))
        sys.exit(1)


@app.callback(invoke_without_command=True)
def options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(__version__)
        raise typer.Exit
    from palette.cli.output import LogToStderr

    logging.getLogger().addHandler(LogToStderr())


@app.command()
def demo(
    tools: Tools = None,
    mcp_config: McpConfig = None,
    config: Config = None,
    hints: Hints = None,
    json: Json = False,
) -> None:
    """Run a parent and two children, and show what each sees after every event."""
    from palette.cli.demo import built_in_demo, user_tools_demo
    from palette.cli.sources import read_config, runtime_with_tools

    settings = read_config(config, hints)
    if not tools and not mcp_config:
        built_in_demo(settings, json)
        return
    with runtime_with_tools(tools, mcp_config) as runtime:
        user_tools_demo(runtime, settings, json)


@app.command()
def search(
    query: Annotated[list[str], typer.Argument(help="What the tool should do, or its name.")],
    tools: Tools = None,
    mcp_config: McpConfig = None,
    config: Config = None,
    hints: Hints = None,
    why: Annotated[
        str | None,
        typer.Option(
            metavar="TOOL", help="Show this tool's place, and the words it has and lacks."
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Rank the tools for a query, as tool_search does for a new agent."""
    from palette.cli.output import print_json
    from palette.cli.search import print_search
    from palette.cli.sources import read_config, runtime_with_tools
    from palette.cli.why import explain_rank, print_reasons

    settings = read_config(config, hints)
    if why:
        with runtime_with_tools(tools, mcp_config) as runtime:
            reasons = explain_rank(runtime, settings, " ".join(query), why)
        show = print_json if json else print_reasons
        show(reasons)
        return
    with runtime_with_tools(tools, mcp_config) as runtime:
        print_search(runtime, settings, " ".join(query), json)


@app.command()
def inspect(
    tools: Tools = None,
    mcp_config: McpConfig = None,
    config: Config = None,
    prompt_bytes: Annotated[
        int, typer.Option(min=0, max=100_000_000, help="The size of your own system prompt.")
    ] = 4000,
    tasks: Annotated[
        int, typer.Option(min=1, max=500, help="Tasks in a conversation. Each needs one tool.")
    ] = 3,
    cached_price: Annotated[
        float, typer.Option(min=0, max=1, help="The price of a cached token, where a new one is 1.")
    ] = 0.1,
    json: Json = False,
) -> None:
    """Compare a conversation with and without the palette, and show what a provider rejects."""
    from palette.cli.conversation import Assumptions
    from palette.cli.inspection import inspect_tools, print_inspection
    from palette.cli.output import print_json
    from palette.cli.sources import read_config, runtime_with_tools

    settings = read_config(config)
    with runtime_with_tools(tools, mcp_config) as runtime:
        all_tools = runtime.tools()
    report = inspect_tools(all_tools, settings, Assumptions(prompt_bytes, tasks, cached_price))
    show = print_json if json else print_inspection
    show(report)


@app.command(name="eval")
def eval_(
    queries: Annotated[
        str,
        typer.Argument(help="A journal, or queries with their tools in CSV, JSON or JSON Lines."),
    ],
    tools: Tools = None,
    mcp_config: McpConfig = None,
    config: Config = None,
    hints: Hints = None,
    fail_under: Annotated[
        float | None,
        typer.Option(min=0, max=100, metavar="PERCENT", help="Exit with 1 if hit@8 is lower."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Have this provider:model work each query as a task."),
    ] = None,
    max_cost: Annotated[
        float, typer.Option(min=0, metavar="DOLLARS", help="With --model, stop at this cost.")
    ] = 5,
    json: Json = False,
) -> None:
    """Measure hit rates and bytes on labelled queries or a journal's, and list the misses.

    With --model, compare that model's results and costs with and without the palette.
    """
    from palette.cli.evaluation import evaluate, print_evaluation
    from palette.cli.output import print_json
    from palette.cli.sources import read_config, runtime_with_tools

    settings = read_config(config, hints)
    if model:
        from palette.cli.model_eval import evaluate_model, print_model_evaluation

        if fail_under is not None:
            raise ValueError("--fail-under judges the search alone. Run it without --model.")
        with runtime_with_tools(tools, mcp_config) as runtime:
            comparison = evaluate_model(runtime, settings, queries, model, max_cost)
        (print_json if json else print_model_evaluation)(comparison)
        return
    with runtime_with_tools(tools, mcp_config) as runtime:
        report = evaluate(runtime, settings, queries)
    show = print_json if json else print_evaluation
    show(report)
    if fail_under is not None and round(100 * report["hit@8"], 6) < fail_under:
        raise ValueError(f"hit@8 is {report['hit@8']:.1%}, which is under {fail_under:g}%.")


@app.command()
def report(
    where: Annotated[
        str | None,
        typer.Argument(help="A journal's file or URL. By default, that of palette setup."),
    ] = None,
    tools: Tools = None,
    tenant: Annotated[str | None, typer.Option(help="Count only this tenant's searches.")] = None,
    since: Annotated[
        str | None, typer.Option(help="Count only from then on, such as 7d, 12h or 2026-12-01.")
    ] = None,
    json: Json = False,
) -> None:
    """Show how many searches led to a call, those that did not, and the tools nobody needs."""
    from palette.cli.report import print_report
    from palette.cli.sources import runtime_with_tools

    names = None
    if tools:
        with runtime_with_tools(tools, None) as runtime:
            names = {tool.name for tool in runtime.tools() if not tool.exempt}
    print_report(where, names, tenant, since, json)


@app.command()
def trace(
    file: Annotated[
        Path, typer.Argument(parser=user_path, metavar="FILE", help="What a Trace wrote.")
    ],
    tenant: Annotated[str | None, typer.Option(help="Show only this tenant's agents.")] = None,
    explain: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="AGENT TOOL", help="Say why an agent did or did not see a tool."),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Draw it again as it grows.")] = False,
    json: Json = False,
) -> None:
    """Draw the agents of a host, with their requests, searches, unlocks, refusals and pauses."""
    from palette.cli.trace import show_explanation, show_trace

    if follow and (json or explain):
        raise ValueError("--follow only draws the tree. Run it without --json and --explain.")
    if explain:
        show_explanation(file, tenant, *explain, json)
    else:
        show_trace(file, tenant, json, follow)


@app.command(name="hints")
def hints_(
    command: Annotated[
        str, typer.Option(metavar="CMD", help="Reads a prompt on stdin, and prints the answer.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE", parser=user_path, help="The JSON file to write.")
    ],
    tools: Tools = None,
    mcp_config: McpConfig = None,
    timeout: Annotated[
        float, typer.Option(min=1, metavar="SECONDS", help="How long one answer may take.")
    ] = 300,
) -> None:
    """Have your own model write search phrases for each new or changed tool."""
    from palette.cli.hints import write_hints
    from palette.cli.sources import runtime_with_tools

    if out.suffix.lower() != ".json":
        raise ValueError(f"{out}: hints are written as JSON. Name the file *.json.")
    with runtime_with_tools(tools, mcp_config) as runtime:
        listed = runtime.tools()
    write_hints(listed, command, out, timeout)


@app.command()
def dev(tools: Tools = None, mcp_config: McpConfig = None, config: Config = None) -> None:
    """Open a shell over live agents. The configs and Python modules are reloaded on save."""
    from palette import Palette
    from palette.cli.shell import Shell
    from palette.cli.sources import is_module, open_runtime, require_source
    from palette.reload import Watcher

    require_source(tools, mcp_config)
    modules = [path for path in tools or () if is_module(path)]
    lists = [path for path in tools or () if path not in modules]
    with open_runtime(lists, None) as runtime, Palette(runtime) as palette:
        shell = Shell(palette)
        with Watcher(
            palette, config=config, tools=modules, mcp_config=mcp_config, on_reload=shell.report
        ):
            shell.run()
