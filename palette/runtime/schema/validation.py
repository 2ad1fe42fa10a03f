"""Checks arguments against a tool's JSON Schema."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import islice
from typing import Any

import jsonschema_rs
from pydantic_core import from_json, to_json

from palette.runtime.payloads import json_object
from palette.runtime.result import ToolResult
from palette.runtime.schema.backtracking import (
    KEYWORD,
    BoundedPattern,
    divert_patterns,
    match_budget,
)
from palette.runtime.schema.coercion import Coercion
from palette.runtime.schema.dialects import Schema, modernized, subschemas
from palette.runtime.schema.references import check_references

_PROBLEMS_SHOWN = 5
_PROBLEM_CHARS = 300
_MAX_VALUES_INSPECTED = 100_000
"""Larger arguments are not coerced, and only their first problem is named."""

_QUICK_BYTES = 20_000
_MAX_BACKTRACKS = 1000
_TOO_SLOW = "a text takes too long to check against its pattern. Send a shorter one"

_UNIONS = ("anyOf", "oneOf")

Problem = tuple[Sequence[str | int], str]


class _Checker:
    """A compiled schema. `fits` is quick, and `problems` words what does not fit."""

    def __init__(self, schema: bytes) -> None:
        self.schema = modernized(from_json(schema))
        if b'"$ref"' in schema:
            check_references(self.schema)
        self.backtracks = b'"pattern"' in schema and divert_patterns(self.schema)
        self._validator = _compile(self.schema)
        self.fits = self._validator.is_valid

    def problems(self, arguments: Any) -> list[Problem]:
        try:
            if _is_small(arguments):
                errors = [*islice(self._explainer.iter_errors(arguments), _PROBLEMS_SHOWN)]
            else:
                errors = []
                self._explainer.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            errors = [error]
        except (ValueError, jsonschema_rs.ReferencingError):
            errors = []
        return [(e.instance_path, _message(e)) for e in errors] or [((), "they do not fit")]

    @cached_property
    def _explainer(self) -> jsonschema_rs.Validator:
        """The same rules, with each union as the condition of an `if`.

        The validator explains every branch of a union that fails, which doubles with each level of
        a recursive one. Of a condition it only asks yes or no.
        """
        root = from_json(to_json(self.schema))
        for node in [*subschemas(root)]:
            if isinstance(ref := node.get("$ref"), str):
                node["$ref"] = re.sub(r"/((?:any|one)Of/\d)", r"/allOf/0/if/\1", ref)
            if union := {keyword: node.pop(keyword) for keyword in _UNIONS if keyword in node}:
                node["allOf"] = [{"if": union, "else": {"not": {}}}, *node.get("allOf", ())]
        if str(root.get("$schema")).rstrip("#").endswith("06/schema"):
            del root["$schema"]  # this draft has no `if`
        return _compile(root)


_checker = lru_cache(maxsize=1024)(_Checker)


def _compile(schema: Schema) -> jsonschema_rs.Validator:
    build = partial(
        jsonschema_rs.validator_for,
        schema,
        offline=True,
        validate_formats=False,  # a hint in every draft, as the current one defines it
        keywords={KEYWORD: BoundedPattern},
    )
    try:
        return build(pattern_options=jsonschema_rs.RegexOptions())
    except ValueError:  # a key of `patternProperties` may need backtracking
        return build(pattern_options=jsonschema_rs.FancyRegexOptions(_MAX_BACKTRACKS))


def may_be_slow(schema: Schema, arguments: Any) -> bool:
    """Tell whether checking these arguments could hold up an event loop."""
    if len(to_json(arguments)) > _QUICK_BYTES:
        return True
    return not schema_error(schema) and _checker(to_json(schema)).backtracks


def _is_small(arguments: Any) -> bool:
    return to_json(arguments).count(b",") <= _MAX_VALUES_INSPECTED


def _message(error: jsonschema_rs.ValidationError) -> str:
    if error.schema_path[-3:] == [0, "else", "not"]:
        return f"{to_json(error.instance).decode()} fits none of the choices that its schema has"
    return error.message


def schema_error(schema: Schema) -> str | None:
    """Return why `schema` cannot validate anything, or None if it is valid."""
    try:
        _checker(to_json(schema))
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return _shorten(str(error).partition("\n")[0])
    return None


def coerced(schema: Schema, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments as a model meant them, if they fail as sent and pass that way."""
    with match_budget(), suppress(ValueError, RecursionError, jsonschema_rs.ReferencingError):
        checker, plain = _checker(to_json(schema)), json_object(arguments)
        if not checker.fits(plain) and _is_small(plain):
            reading = json_object(Coercion(checker.schema).apply(plain))
            if checker.fits(reading):
                return reading
    return arguments


def check_arguments(name: str, schema: Schema, arguments: Any) -> ToolResult | None:
    """Return the error result for arguments that do not fit, or None if they do."""
    if broken := schema_error(schema):
        return ToolResult.error("failed", f"The schema of tool {name!r} is broken: {broken}")
    checker = _checker(to_json(schema))
    with match_budget() as budget:
        problems = [] if checker.fits(arguments) else checker.problems(arguments)
    if budget.is_spent:  # under `not`, a match that was given up would even pass
        problems = [((), _TOO_SLOW)]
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
