"""The fixed pair: `tool_search` gives schemas as text, and `tool_call` reaches those tools."""

import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from palette.manager import TOOL_SEARCH, Palette, SearchResult
from palette.runtime import Agent, Tool, ToolResult, ToolSchema
from palette.wire.names import TOOL_CALL

_SCHEMA_LINES = re.compile(r'^\{"name":("(?:[^"\\\n]|\\.)*"),"description":', re.MULTILINE)
_LOADED = "Now loaded: "


def tool_call_schema() -> ToolSchema:
    return ToolSchema(
        name=TOOL_CALL,
        description=f"Call a tool that is not in your list, once {TOOL_SEARCH} has shown it.",
        parameters={
            "type": "object",
            "properties": {
                "name": {"type": "string", "description": "The tool's exact name."},
                "arguments": {
                    "type": "object",
                    "description": "As its schema asks.",
                    "additionalProperties": True,
                },
            },
            "required": ["name"],
        },
    )


def _parse(arguments: Any) -> dict[str, Any]:
    """An object, or JSON text that holds one. Raises ValueError."""
    if isinstance(arguments, str):
        try:
            arguments = from_json(arguments.strip() or "{}", allow_inf_nan=False)
        except ValueError as error:
            raise ValueError(f"The arguments are not valid JSON ({error}). Call again.") from None
    if not isinstance(arguments, dict | None):
        raise ValueError("The arguments must be a JSON object. Call again.")
    return arguments or {}


def unwrap(name: str, arguments: Any) -> tuple[str, dict[str, Any]]:
    """The tool and arguments that a call means, also through `tool_call`. Raises ValueError."""
    given = _parse(arguments)
    if name != TOOL_CALL:
        return name, given
    if not isinstance(given.get("name"), str) or given.keys() - {"name", "arguments"}:
        raise ValueError(f'{TOOL_CALL} takes exactly {{"name": "...", "arguments": {{...}}}}.')
    return given["name"], _parse(given.get("arguments"))


def found_tools(palette: Palette, agent: Agent, found: SearchResult) -> list[Tool]:
    """What a search lets the agent call. Old finds count too: the model may have lost them."""
    again = found.already_loaded[: palette.config.max_results]
    names = [*again, *(match.name for match in found.matches if match.enabled)]
    return [tool for name in names if (tool := palette.runtime.get(name, agent))]


def search_text(found: SearchResult, unlisted: Sequence[Tool]) -> str:
    """The text of a search, with the schemas of the `unlisted` tools."""
    if not unlisted:
        return found.text
    shown = {tool.name for tool in unlisted}
    matches = [match for match in found.matches if match.name not in shown]
    loaded = [name for name in found.already_loaded if name not in shown]
    rest = found.model_copy(update={"matches": matches, "already_loaded": loaded})
    return "\n".join([_schemas(unlisted), *rest.lines()])


def with_schema(error: ToolResult, tool: Tool) -> ToolResult:
    return ToolResult(text=f"{error.text}\n{_schemas([tool])}", error_code=error.error_code)


def loaded_line(names: Sequence[str]) -> str:
    return _LOADED + json.dumps(names)


def names_in(text: str) -> list[str]:
    """The tools that a result of ours, read back from a conversation, says were loaded."""
    last_line = text.rpartition("\n")[2]
    try:
        listed = (
            json.loads(last_line.removeprefix(_LOADED)) if last_line.startswith(_LOADED) else []
        )
        return [*map(json.loads, _SCHEMA_LINES.findall(text)), *map(str, listed)]
    except (ValueError, TypeError):
        return []  # a program printed it, or the host cut it short


def _schemas(tools: Sequence[Tool]) -> str:
    lines = [tool.declaration().model_dump_json() for tool in tools]
    return "\n".join([f"Call through {TOOL_CALL}:", *lines])
