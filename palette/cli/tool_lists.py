"""Reads a saved list of tools, from an MCP server or from a request to a model provider."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from palette import Tool, ToolCall, ToolResult
from palette.files import parse_yaml, problems, read_text, reading, without_comments
from palette.runtime import tags_in

logger = logging.getLogger("palette")

MAX_TOOL_LIST_BYTES = 200_000_000

_SCHEMA_KEYS = ("inputSchema", "input_schema", "parametersJsonSchema", "parameters_json_schema")
_OPENAPI_RECIPE = (
    "it is an OpenAPI document, not a list of tools. Run `pip install fastmcp`, put "
    "`server = FastMCP.from_openapi(document, httpx2.AsyncClient(base_url=url))` in a file api.py, "
    'and pass --tools api:server. See "Your own API" in the guide to MCP servers.'
)


class _Listed(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] = Field(validation_alias=AliasChoices(*_SCHEMA_KEYS, "parameters"))
    output_schema: dict[str, Any] | None = Field(default=None, alias="outputSchema")
    annotations: dict[str, Any] | None = None
    hints: Annotated[tuple[str, ...], BeforeValidator(tags_in)] = Field(default=(), alias="_meta")


def read_tool_list(path: Path, prefix: str) -> list[Tool]:
    """Return tools that can be searched but not run, named with `prefix`. Raises ValueError."""
    with reading(path):
        text = read_text(path, MAX_TOOL_LIST_BYTES)
        if not text.strip():
            raise ValueError('it is empty. It needs a tools/list result: {"tools": [...]}.')
        is_yaml = path.suffix.lower() in (".yaml", ".yml")
        match parse_yaml(text) if is_yaml else json.loads(without_comments(text)):
            case {"openapi": _} | {"swagger": _}:
                raise ValueError(_OPENAPI_RECIPE)
            case {"mcpServers": _} | {"servers": _}:
                raise ValueError("it is a config of MCP servers. Pass it with --mcp-config.")
            case (
                {"tools": [*entries]}
                | {"result": {"tools": [*entries]}}
                | {"functions": [*entries]}
                | [*entries]
            ):
                functions = [function for entry in entries for function in _functions(entry)]
                listed = TypeAdapter(list[_Listed]).validate_python(functions)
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
    """Return the functions in one entry of a list. A provider's built-in tool is skipped."""
    match entry:
        case {"functionDeclarations": [*inner]} | {"function_declarations": [*inner]}:
            return [*map(_with_schema, inner)]
        case {"type": "namespace", "tools": [*inner]}:
            return [*map(_with_schema, inner)]
        case {"type": "function" | "custom" as kind}:
            return [_with_schema(entry.get(kind, entry))]
        case {"toolSpec": {"inputSchema": {"json": schema}, **spec}}:  # Bedrock
            return [{**spec, "parameters": schema}]
        case {"type": str(kind)} if "inputSchema" not in entry:
            logger.warning("Left out the provider's own tool %.80r.", kind)
            return []
        # A Gemini built-in, such as {"googleSearch": {}}.
        case {**keys} if [*map(type, keys.values())] == [dict]:
            logger.warning("Left out the provider's own tool %.80r.", *keys)
            return []
    return [entry]


def _with_schema(function: Any) -> Any:
    """Add an empty schema where needed, as providers let a function without parameters omit it."""
    if isinstance(function, dict) and not function.get("parameters"):
        return function | {"parameters": {}}
    return function


def _no_server(call: ToolCall) -> ToolResult:
    return ToolResult.error("failed", f"{call.name} was read from a list, so nothing can run it.")
