"""Turns the command line's options into a runtime with tools, and a config."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from palette import PaletteConfig, Tool, ToolRuntime
from palette.cli.output import err
from palette.cli.references import is_reference, load_reference, server_name, unload_own_palette
from palette.cli.tool_lists import read_tool_list
from palette.extras import needs
from palette.files import read_hints, reading
from palette.manager import TOOL_SEARCH
from palette.reload.attachments import Attachments, call_all, detach, put_in_place
from palette.reload.modules import ToolsFile, errors_of, files_in, read_tools_file

logger = logging.getLogger("palette")


@contextmanager
def open_runtime(sources: Sequence[Path], mcp_config: Path | None) -> Iterator[ToolRuntime]:
    """Yield a runtime with all the tools: the user's own runtime, if a source names one."""
    with redirect_stdout(sys.stderr):  # a module's prints must not corrupt JSON or MCP output
        objects = {source: load_reference(source) for source in sources if is_reference(source)}
        files = {source: _read_files(source) for source in sources if source not in objects}
    runtime = _own_runtime(objects) or ToolRuntime()
    names = {tool.name for tool in runtime.tools()}
    for source in files:
        with reading(source), runtime.batch():
            for tool in (tool for file in files[source] for tool in file.tools):
                if tool.name == TOOL_SEARCH:
                    logger.warning(
                        "%s: left out %r: the palette needs that name.", source, tool.name
                    )
                elif tool.name in names:
                    raise ValueError(f"two tools are named {tool.name!r}. Rename or remove one.")
                else:
                    runtime.register(tool)
                    names.add(tool.name)
    configs = [each for each in (_server_objects(objects), mcp_config) if each]
    with ExitStack() as stack:
        for source in files:
            for setup in filter(None, (file.setup for file in files[source])):
                stack.enter_context(_attached(runtime, source, setup))
        for config in configs:
            with needs("mcp"):
                from anyio.from_thread import start_blocking_portal
            from palette.mcp import connect

            portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(portal.wrap_async_context_manager(connect(runtime, config)))
        yield runtime


@contextmanager
def runtime_with_tools(tools: list[Path] | None, mcp_config: Path | None) -> Iterator[ToolRuntime]:
    """Do what `open_runtime` does, but raise ValueError if there is no tool."""
    require_source(tools, mcp_config)
    with open_runtime(tools or [], mcp_config) as runtime:
        if not runtime.tools():
            raise ValueError(
                "No tools were found. Check --tools and --mcp-config. For the global tools of your "
                "own ToolRuntime, use --tools module:attribute."
            )
        yield runtime


def require_source(tools: list[Path] | None, mcp_config: Path | None) -> None:
    if not tools and not mcp_config:
        raise ValueError("Say where the tools are, with --tools SOURCE or --mcp-config FILE.")


@contextmanager
def _attached(
    runtime: ToolRuntime, source: Path, setup: Callable[[Attachments], object]
) -> Iterator[None]:
    attachments = Attachments(runtime, None)
    try:
        with redirect_stdout(sys.stderr), errors_of(source):
            setup(attachments)
        put_in_place(attachments, None)
        yield
    finally:
        call_all(detach(attachments))


def _own_runtime(objects: dict[Path, Any]) -> ToolRuntime | None:
    """Return the user's runtime itself, not a copy of its tools, so that its guards apply."""
    runtimes = [each for each in objects.values() if isinstance(each, ToolRuntime)]
    if len(runtimes) > 1:
        raise ValueError("--tools names more than one ToolRuntime. Name one.")
    for runtime in runtimes:
        unload_own_palette(runtime)
    return runtimes[0] if runtimes else None


def _server_objects(objects: dict[Path, Any]) -> dict[str, Any] | None:
    """Return an MCP config with the server objects, or None if there is none."""
    servers: dict[str, Any] = {}
    for source, each in objects.items():
        if isinstance(each, ToolRuntime):
            continue
        packages = {kind.__module__.partition(".")[0] for kind in type(each).__mro__}
        if packages.isdisjoint(("mcp", "fastmcp")) or not hasattr(each, "name"):
            raise ValueError(
                f"{source} is a {type(each).__name__}. Name a ToolRuntime or an MCP server object."
            )
        if servers.setdefault(server_name(each), each) is not each:
            raise ValueError(f"Two server objects are called {each.name!r}. Rename one.")
    return {"servers": servers} if servers else None


def read_config(path: Path | None, hints: Path | None = None) -> PaletteConfig:
    """Read the settings and the hints. A semantic ranker is set up to print its progress."""
    config = PaletteConfig.from_file(path) if path else PaletteConfig()
    if hints:
        config = config.model_copy(update={"hints": config.hints | read_hints(hints)})
    if config.ranker == "lexical":
        return config
    from palette.search.semantic import SemanticRanker, model_named

    ranker = SemanticRanker(model_named(str(config.ranker)), on_progress=_show_progress)
    return config.model_copy(update={"ranker": ranker})


def is_module(path: Path) -> bool:
    """Return whether a path is a Python file, or a folder with Python files and no JSON files."""
    return path.suffix.lower() == ".py" or bool(files_in(path) and not any(path.glob("*.json")))


def _read_files(path: Path) -> list[ToolsFile]:
    if not is_module(path):
        return [ToolsFile(read_tool_lists(path))]
    return [*map(read_tools_file, files_in(path) if path.is_dir() else [path])]


def read_tool_lists(path: Path) -> list[Tool]:
    if path.is_dir():
        files = sorted(file for file in path.glob("*.json") if not file.name.startswith("."))
        if not files:
            raise ValueError(f"{path}: it has no *.json files. Save each tools/list result there.")
        return [tool for file in files for tool in read_tool_list(file, f"mcp__{file.stem}__")]
    return read_tool_list(path, "")


def _show_progress(done: int, total: int) -> None:
    if err.is_terminal or done == total:
        start = "\r" if err.is_terminal else ""
        end = "\n" if done == total else ""
        print(f"{start}Embedded {done:,} of {total:,} tools", end=end, file=err.file, flush=True)
