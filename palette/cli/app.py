"""The commands and their options. A command that needs an extra imports it only when it runs."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from palette import Palette, ToolRuntime
from palette.cli.conversation import Assumptions
from palette.cli.demo import built_in_demo, user_tools_demo
from palette.cli.evaluation import evaluate, print_evaluation
from palette.cli.hints import write_hints
from palette.cli.inspection import inspect_tools, print_inspection
from palette.cli.output import LogToStderr, err, one_line, out, plain, print_json
from palette.cli.shell import Shell
from palette.cli.sources import is_module, open_runtime, read_config
from palette.cli.why import explain_rank, print_reasons
from palette.reload import Watcher
from palette.version import __version__

app = typer.Typer(
    help="Tool discovery for LLM agents: a small baseline, tool_search, and the rest on demand.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _path(text: str) -> Path:
    # An MCP client starts palette without a shell to expand `~`.
    return Path(os.path.expanduser(text))


Tools = Annotated[
    list[Path] | None,
    typer.Option(
        "--tools",
        metavar="SOURCE",
        parser=_path,
        help=(
            "A tools/list JSON file, a Python file, a folder of either, or module:attribute for "
            "your own ToolRuntime or MCP server object. May be repeated."
        ),
    ),
]
McpConfig = Annotated[
    Path | None,
    typer.Option("--mcp-config", metavar="FILE", parser=_path, help="An MCP client's config file."),
]
Config = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", parser=_path, help="Settings in TOML, JSON or YAML."),
]
Hints = Annotated[
    Path | None,
    typer.Option("--hints", metavar="FILE", parser=_path, help="Phrases that find each tool."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    logging.getLogger().addHandler(LogToStderr())
    try:
        app(prog_name="palette")
    except (ValueError, ModuleNotFoundError) as error:
        err.print(plain(f"error: {error}", "red"))
        sys.exit(1)


@app.callback(invoke_without_command=True)
def options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(__version__)
        raise typer.Exit


@app.command()
def demo(
    tools: Tools = None,
    mcp_config: McpConfig = None,
    config: Config = None,
    hints: Hints = None,
    json: Json = False,
) -> None:
    """Run a parent and two children, and show what each sees after every event."""
    settings = read_config(config, hints)
    if not tools and not mcp_config:
        built_in_demo(settings, json)
        return
    with _runtime_with_tools(tools, mcp_config) as runtime:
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
    settings = read_config(config, hints)
    if why:
        with _runtime_with_tools(tools, mcp_config) as runtime:
            reasons = explain_rank(runtime, settings, " ".join(query), why)
        show = print_json if json else print_reasons
        show(reasons)
        return
    with _runtime_with_tools(tools, mcp_config) as runtime, Palette(runtime, settings) as palette:
        result = palette.search(runtime.agents.create("search"), " ".join(query))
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
    settings = read_config(config)
    with _runtime_with_tools(tools, mcp_config) as runtime:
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
    settings = read_config(config, hints)
    if model:
        from palette.cli.model_eval import evaluate_model, print_model_evaluation

        if fail_under is not None:
            raise ValueError("--fail-under judges the search alone. Run it without --model.")
        with _runtime_with_tools(tools, mcp_config) as runtime:
            comparison = evaluate_model(runtime, settings, queries, model, max_cost)
        (print_json if json else print_model_evaluation)(comparison)
        return
    with _runtime_with_tools(tools, mcp_config) as runtime:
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

    names = None
    if tools:
        with _runtime_with_tools(tools, None) as runtime:
            names = {tool.name for tool in runtime.tools() if not tool.exempt}
    print_report(where, names, tenant, since, json)


@app.command()
def trace(
    file: Annotated[Path, typer.Argument(parser=_path, metavar="FILE", help="What a Trace wrote.")],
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
        Path, typer.Option(metavar="FILE", parser=_path, help="The JSON file to write.")
    ],
    tools: Tools = None,
    mcp_config: McpConfig = None,
    timeout: Annotated[
        float, typer.Option(min=1, metavar="SECONDS", help="How long one answer may take.")
    ] = 300,
) -> None:
    """Have your own model write search phrases for each new or changed tool."""
    if out.suffix.lower() != ".json":
        raise ValueError(f"{out}: hints are written as JSON. Name the file *.json.")
    with _runtime_with_tools(tools, mcp_config) as runtime:
        listed = runtime.tools()
    write_hints(listed, command, out, timeout)


@app.command()
def dev(tools: Tools = None, mcp_config: McpConfig = None, config: Config = None) -> None:
    """Open a shell over live agents. The configs and Python modules are reloaded on save."""
    _require_source(tools, mcp_config)
    modules = [path for path in tools or () if is_module(path)]
    lists = [path for path in tools or () if path not in modules]
    with open_runtime(lists, None) as runtime, Palette(runtime) as palette:
        shell = Shell(palette)
        with Watcher(
            palette, config=config, tools=modules, mcp_config=mcp_config, on_reload=shell.report
        ):
            shell.run()


@app.command()
def serve(
    tools: Tools = None,
    mcp_config: McpConfig = None,
    config: Config = None,
    hints: Hints = None,
    code: Annotated[bool, typer.Option("--code", help="Offer run_code too.")] = False,
    grow: Annotated[
        bool, typer.Option("--grow", help="Add the tools that a search finds to the list.")
    ] = False,
    wait: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="How long to wait for servers that start."),
    ] = 8,
    lazy: Annotated[
        bool,
        typer.Option("--lazy", help="List from a cache, and start a server when it is called."),
    ] = False,
    idle: Annotated[
        float, typer.Option(min=0.1, metavar="SECONDS", help="With --lazy, when to stop a server.")
    ] = 600,
    http: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve at /mcp, with PALETTE_TOKEN as its token."),
    ] = None,
    journal: Annotated[
        str | None,
        typer.Option(
            metavar="WHERE", help="A file or PostgreSQL URL to record searches and learn."
        ),
    ] = None,
) -> None:
    """Serve the tools to MCP clients, behind tool_search, tool_call and tool_read."""
    _require_source(tools, mcp_config)
    if http and grow:
        raise ValueError("Over HTTP all clients share one list, so it cannot --grow. Drop one.")
    from palette.cli import gateway

    # A client saves stderr as the gateway's log.
    logging.getLogger("palette").setLevel(logging.INFO)
    with ExitStack() as stack:
        runtime = stack.enter_context(open_runtime(tools or [], None))
        if code:
            from palette.code_mode import CodeMode

            stack.enter_context(CodeMode(runtime))
        settings = read_config(config, hints)
        options: dict[str, Any] = {"wait": wait, "lazy": lazy, "idle": idle, "journal": journal}
        if http:
            gateway.serve_http(http, runtime, mcp_config, settings, **options)
        else:
            gateway.serve_stdio(runtime, mcp_config, settings, grow=grow, **options)


@app.command()
def setup(
    client: Annotated[
        str,
        typer.Argument(
            help="claude-code, claude-desktop, codex, cursor, vscode, gemini or opencode."
        ),
    ],
    file: Annotated[
        Path | None, typer.Option(metavar="PATH", parser=_path, help="The client's config.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the change.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Move the servers back.")] = False,
    server: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Move this server. Repeat it for several."),
    ] = None,
    waive: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="This file's present rules need not hold for them."),
    ] = None,
    journal: Annotated[
        bool | None, typer.Option(help="Record searches and learn from them. At first it is on.")
    ] = None,
) -> None:
    """Show what a client's MCP servers would gain behind the gateway, and move those you name."""
    from palette.cli.setup import Setup

    command = Setup(client, file, server or [], waive or [], journal, dry_run)
    if undo:
        command.undo()
    else:
        command.move()


@app.command()
def status(mcp_config: McpConfig = None) -> None:
    """Start each server, and show its tools, what is withheld, or why it is down."""
    from palette.cli.status import status

    if not status(mcp_config):
        raise typer.Exit(1)


@app.command()
def login(server: str, mcp_config: McpConfig = None) -> None:
    """Sign in to a remote server, in the browser."""
    from palette.cli import gateway

    gateway.login(server, mcp_config)


@app.command()
def logout(server: str, mcp_config: McpConfig = None) -> None:
    """Revoke and forget the tokens of a remote server."""
    from palette.cli import gateway

    gateway.logout(server, mcp_config)


@contextmanager
def _runtime_with_tools(tools: list[Path] | None, mcp_config: Path | None) -> Iterator[ToolRuntime]:
    _require_source(tools, mcp_config)
    with open_runtime(tools or [], mcp_config) as runtime:
        if not runtime.tools():
            raise ValueError(
                "No tools were found. Check --tools and --mcp-config. For the global tools of your "
                "own ToolRuntime, use --tools module:attribute."
            )
        yield runtime


def _require_source(tools: list[Path] | None, mcp_config: Path | None) -> None:
    if not tools and not mcp_config:
        raise ValueError("Say where the tools are, with --tools SOURCE or --mcp-config FILE.")
