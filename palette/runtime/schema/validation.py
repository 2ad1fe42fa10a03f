"""Validates arguments against a tool's JSON Schema, and describes the problems to the model.

Each schema is modernized and compiled once, and then cached. Valid arguments pass a quick check.
Only invalid arguments go on to coercion, and to a second validator that explains the problems.
"""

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
"""Larger arguments are not coerced, and only their first problem is reported."""

_QUICK_BYTES = 20_000
_MAX_BACKTRACKS = 1000
_TOO_SLOW = "a text takes too long to check against its pattern. Send a shorter one"

_UNIONS = ("anyOf", "oneOf")

Problem = tuple[Sequence[str | int], str]


class _Checker:
    """A compiled schema. `fits` is the quick validity check, and `problems` explains a failure."""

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
        """A validator for the same rules, in which each union is the condition of an `if`.

        The validator normally explains every branch of a failed union, and that work doubles with
        each level of a recursive union. For a condition it only works out whether the value passes.
        """
        root = from_json(to_json(self.schema))
        for node in [*subschemas(root)]:
            ref = node.get("$ref")
            if isinstance(ref, str):
                node["$ref"] = re.sub(r"/((?:any|one)Of/\d)", r"/allOf/0/if/\1", ref)
            union = {keyword: node.pop(keyword) for keyword in _UNIONS if keyword in node}
            if union:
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
        validate_formats=False,  # treat `format` as a hint in every draft, as 2020-12 does
        keywords={KEYWORD: BoundedPattern},
    )
    try:
        return build(pattern_options=jsonschema_rs.RegexOptions())
    except ValueError:  # a key of `patternProperties` may need backtracking
        return build(pattern_options=jsonschema_rs.FancyRegexOptions(_MAX_BACKTRACKS))


def may_be_slow(schema: Schema, arguments: Any) -> bool:
    """Return whether validating these arguments could block an event loop for long."""
    if len(to_json(arguments)) > _QUICK_BYTES:
        return True
    return not schema_error(schema) and _checker(to_json(schema)).backtracks


def _is_small(arguments: Any) -> bool:
    return to_json(arguments).count(b",") <= _MAX_VALUES_INSPECTED


def _message(error: jsonschema_rs.ValidationError) -> str:
    if error.schema_path[-3:] == [0, "else", "not"]:  # a union that `_explainer` rewrote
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
    """Return repaired arguments if only the repaired form is valid, and otherwise `arguments`."""
    with match_budget(), suppress(ValueError, RecursionError, jsonschema_rs.ReferencingError):
        checker, plain = _checker(to_json(schema)), json_object(arguments)
        if not checker.fits(plain) and _is_small(plain):
            repaired = json_object(Coercion(checker.schema).apply(plain))
            if checker.fits(repaired):
                return repaired
    return arguments


def check_arguments(name: str, schema: Schema, arguments: Any) -> ToolResult | None:
    """Return an error result if the arguments or the schema are invalid, and otherwise None."""
    if broken := schema_error(schema):
        return ToolResult.error("failed", f"The schema of tool {name!r} is broken: {broken}")
    checker = _checker(to_json(schema))
    with match_budget() as budget:
        problems = [] if checker.fits(arguments) else checker.problems(arguments)
    if budget.is_spent:  # always refuse, because under `not` an abandoned match would pass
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
    # Messages quote the value first and give the rule last, so cut the middle.
    half = _PROBLEM_CHARS // 2
    return message if len(message) <= _PROBLEM_CHARS else f"{message[:half]}…{message[-half:]}"
