"""`tool_call`, which reaches the tools that a list does not hold."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

from palette.manager import TOOL_SEARCH
from palette.runtime import ToolSchema
from palette.session.names import TOOL_CALL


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


def parse_arguments(arguments: Any) -> dict[str, Any]:
    """An object, or JSON text that holds one. Raises ValueError."""
    if isinstance(arguments, str):
        try:
            arguments = from_json(arguments.strip().encode() or "{}", allow_inf_nan=False)
        except ValueError as error:
            raise ValueError(f"The arguments are not valid JSON ({error}). Call again.") from None
    if not isinstance(arguments, Mapping | None):
        raise ValueError("The arguments must be a JSON object. Call again.")
    return dict(arguments or {})


def unwrap(arguments: Any) -> tuple[str, dict[str, Any]]:
    """The tool and arguments that a call of `tool_call` means. Raises ValueError."""
    given = parse_arguments(arguments)
    if not isinstance(given.get("name"), str) or given.keys() - {"name", "arguments"}:
        raise ValueError(f'{TOOL_CALL} takes exactly {{"name": "...", "arguments": {{...}}}}.')
    return given["name"], parse_arguments(given.get("arguments"))
