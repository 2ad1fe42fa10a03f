"""Turns the command line's options into a runtime with tools, and a config."""

import json
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, ValidationError

from palette import PaletteConfig, Tool, ToolCall, ToolResult, ToolRuntime
from palette.cli.output import err
from palette.extras import needs
from palette.files import problems, read_hints, read_text, reading
from palette.manager import TOOL_SEARCH
from palette.reload import load_tools

logger = logging.getLogger("palette")

MAX_TOOL_LIST_BYTES = 200_000_000
LEAN_BYTES = 2500
"""The `max_load_bytes` of `palette serve`, unless its settings have one."""


class _Listed(BaseModel):
    """An entry of an MCP `tools/list` result, or of a provider's list."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] = Field(
        validation_alias=AliasChoices(
            "inputSchema", "input_schema", "parameters", "parametersJsonSchema"
        )
    )
    output_schema: dict[str, Any] | None = Field(default=None, alias="outputSchema")
    annotations: dict[str, Any] | None = None


@contextmanager
def open_runtime(paths: Sequence[Path], mcp_config: Path | None) -> Iterator[ToolRuntime]:
    runtime = ToolRuntime()
    for path in paths:
        with redirect_stdout(sys.stderr):  # what a module prints must not spoil JSON or protocol
            tools = read_tools(path)
        with reading(path), runtime.batch():
            for tool in tools:
                if tool.name == TOOL_SEARCH:
                    logger.warning("%s: left out %r: the palette needs that name.", path, tool.name)
                else:
                    runtime.register(tool)
    with ExitStack() as stack:
        if mcp_config:
            with needs("mcp"):
                from anyio.from_thread import start_blocking_portal
            from palette.mcp import connect

            portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(portal.wrap_async_context_manager(connect(runtime, mcp_config)))
        yield runtime


def read_config(path: Path | None, hints: Path | None = None) -> PaletteConfig:
    """Read the settings and the hints. A semantic ranker is made to show its progress."""
    config = PaletteConfig.from_file(path) if path else PaletteConfig()
    if hints:
        config = config.model_copy(update={"hints": config.hints | read_hints(hints)})
    if config.ranker == "lexical":
        return config
    from palette.search.semantic import SemanticRanker, model_named

    ranker = SemanticRanker(model_named(str(config.ranker)), on_progress=_show_progress)
    return config.model_copy(update={"ranker": ranker})


def is_module(path: Path) -> bool:
    return path.suffix.lower() == ".py"


def read_tools(path: Path) -> list[Tool]:
    if path.is_dir():
        files = sorted(file for file in path.glob("*.json") if not file.name.startswith("."))
        if not files:
            raise ValueError(f"{path}: it has no *.json files. Save each tools/list result there.")
        return [tool for file in files for tool in _read_list(file, f"mcp__{file.stem}__")]
    return load_tools(path) if is_module(path) else _read_list(path, "")


def _read_list(path: Path, prefix: str) -> list[Tool]:
    with reading(path):
        match json.loads(read_text(path, MAX_TOOL_LIST_BYTES)):
            case {"tools": [*entries]} | {"result": {"tools": [*entries]}} | [*entries]:
                listed = TypeAdapter(list[_Listed]).validate_python(
                    [function for entry in entries for function in _functions(entry)]
                )
            case _:
                raise ValueError('it is not a tools/list result, which reads {"tools": [...]}.')
    tools = []
    for entry in listed:
        fields = {key: value for key, value in entry if value is not None}
        fields["name"] = prefix + entry.name
        try:
            tools.append(Tool(**fields, handler=_no_server))
        except ValidationError as error:
            logger.warning("%s: left out %.80r: %s", path, entry.name, problems(error))
    return tools


def _functions(entry: Any) -> list[Any]:
    """The functions in one entry of a provider's list. Its own tools, such as search, are none."""
    match entry:
        case {"functionDeclarations": [*inner]} | {"function_declarations": [*inner]}:
            return [{"parameters": {}} | each if _is_bare(each) else each for each in inner]
        case {"type": "namespace", "tools": [*inner]}:
            return inner
        case {"type": "function"}:
            inner = entry.get("function", entry)
            return [inner | {"parameters": {}} if _is_bare(inner) else inner]
        case {"type": str(kind)} if kind != "custom" and "inputSchema" not in entry:
            logger.warning("Left out the provider's own tool %.80r.", kind)
            return []
    return [entry]


def _is_bare(function: Any) -> bool:
    return isinstance(function, dict) and not (
        function.get("parameters") or function.get("parametersJsonSchema")
    )


def _no_server(call: ToolCall) -> ToolResult:
    return ToolResult.error("failed", f"{call.name} was read from a list, so nothing can run it.")


def _show_progress(done: int, total: int) -> None:
    if err.is_terminal or done == total:
        start = "\r" if err.is_terminal else ""
        end = "\n" if done == total else ""
        print(f"{start}Embedded {done:,} of {total:,} tools", end=end, file=err.file, flush=True)
