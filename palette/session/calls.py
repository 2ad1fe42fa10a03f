"""The model's original call, and the real call that it resolves to.

They differ when the model uses `tool_call`, an encoded tool name or encoded argument keys.
`Session.resolve_call` resolves a call once, and the `ResolvedCall` is then passed on.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json

from palette.runtime import ToolResult, ToolSchema
from palette.session.names import TOOL_CALL


class Call(NamedTuple):
    """A call as the model made it."""

    id: str | None
    name: str
    arguments: Any
    refusal: ToolResult | None = None
    """The error to return instead of running the call, if its reply was cut off or refused."""


class ResolvedCall(NamedTuple):
    """A call with `tool_call` unwrapped, and with its name and argument keys decoded."""

    sent: Call
    name: str
    """The registered name. For a malformed call, the name as it was sent."""
    arguments: dict[str, Any]
    refusal: ToolResult | None = None
    """The error to return instead of running the call, if it is malformed or `sent` has one."""


def tool_call_schema(search_name: str) -> ToolSchema:
    """Return the definition of `tool_call`, through which the model calls unlisted tools."""
    return ToolSchema(
        name=TOOL_CALL,
        description=f"Call a tool that is not in your list, once {search_name} has shown it.",
        parameters={
            "type": "object",
            "properties": {
                "name": {"type": "string", "description": "The tool's name."},
                # Strict mode closes every object, which would leave only `{}`. Text still fits.
                "arguments": {
                    "anyOf": [{"type": "object", "additionalProperties": True}, {"type": "string"}],
                    "description": "As its schema asks: an object, or else its JSON as text.",
                },
            },
            "required": ["name"],
        },
    )


def parse_arguments(arguments: Any) -> dict[str, Any]:
    """Return arguments as a dict, given a mapping or JSON text. Raises ValueError."""
    if isinstance(arguments, str):
        try:
            arguments = from_json(arguments.strip().encode() or "{}", allow_inf_nan=False)
        except ValueError as error:
            raise ValueError(f"The arguments are not valid JSON ({error}). Call again.") from None
    if not isinstance(arguments, Mapping | None):
        raise ValueError("The arguments must be a JSON object. Call again.")
    return dict(arguments or {})


def unwrap(arguments: Any) -> tuple[str, dict[str, Any]]:
    """Return the tool name and arguments inside a call of `tool_call`. Raises ValueError."""
    given = parse_arguments(arguments)
    if not isinstance(given.get("name"), str) or given.keys() - {"name", "arguments"}:
        raise ValueError(f'{TOOL_CALL} takes exactly {{"name": "...", "arguments": {{...}}}}.')
    return given["name"], parse_arguments(given.get("arguments"))
