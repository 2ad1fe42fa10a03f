"""Checks arguments against a tool's JSON Schema."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import jsonschema_rs
from pydantic_core import from_json, to_json

from palette.runtime.references import check_references
from palette.runtime.result import ToolResult

_PROBLEMS_SHOWN = 5
_PROBLEM_CHARS = 300

Problem = tuple[Sequence[str | int], str]


@lru_cache(maxsize=1024)
def _validator(schema: bytes) -> jsonschema_rs.Validator:
    parsed = from_json(schema)
    if b'"$ref"' in schema:
        check_references(parsed)
    # `format` stays a hint in every draft, as the current one defines it.
    return jsonschema_rs.validator_for(parsed, offline=True, validate_formats=False)


def schema_error(schema: dict[str, Any]) -> str | None:
    """Why `schema` cannot validate anything, or None if it can."""
    try:
        _validator(to_json(schema))
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return _shorten(str(error).partition("\n")[0])
    return None


def check_arguments(name: str, schema: dict[str, Any], arguments: Any) -> ToolResult | None:
    """The error result for arguments that do not fit, or None if they do."""
    if broken := schema_error(schema):
        return ToolResult.error("failed", f"The schema of tool {name!r} is broken: {broken}")
    errors = islice(_validator(to_json(schema)).iter_errors(arguments), _PROBLEMS_SHOWN)
    problems = [(error.instance_path, error.message) for error in errors]
    return invalid_arguments(name, problems) if problems else None


def invalid_arguments(name: str, problems: Iterable[Problem]) -> ToolResult:
    lines = [
        _shorten(f"{'.'.join(map(str, path))}: {message}" if path else message)
        for path, message in islice(problems, _PROBLEMS_SHOWN)
    ]
    text = f"Invalid arguments for {name!r}: {'; '.join(lines)}. Correct them and call it again."
    return ToolResult.error("invalid_arguments", text)


def _shorten(message: str) -> str:
    # Messages quote the value first and give the rule last, so the middle is what can go.
    half = _PROBLEM_CHARS // 2
    return message if len(message) <= _PROBLEM_CHARS else f"{message[:half]}…{message[-half:]}"
