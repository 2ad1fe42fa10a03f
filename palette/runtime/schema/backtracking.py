"""Limits the time spent on a `pattern` that has a lookaround or a backreference.

The validator matches all other patterns in linear time. These patterns need backtracking, which the
validator cannot interrupt, and during which it holds the GIL. So each is moved to a custom keyword
and matched by the `regex` package, which has a timeout.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jsonschema_rs
import regex

from palette.runtime.schema.dialects import Schema, subschemas
from palette.runtime.schema.regexes import for_python

KEYWORD = "x-palette-pattern"
MAX_MATCH_SECONDS = 0.2
"""The CPU time that all backtracking patterns may use on one call's arguments, in total."""


@dataclass
class MatchBudget:
    seconds: float = MAX_MATCH_SECONDS

    @property
    def is_spent(self) -> bool:
        return self.seconds <= 0


_budget: ContextVar[MatchBudget] = ContextVar("match_budget")


@contextmanager
def match_budget() -> Iterator[MatchBudget]:
    """Let the validations in this block share one budget. Once it is spent, nothing matches."""
    budget = MatchBudget()
    token = _budget.set(budget)
    try:
        yield budget
    finally:
        _budget.reset(token)


def divert_patterns(schema: Schema) -> bool:
    """Move each backtracking pattern to `KEYWORD`, in place. Return whether there was any."""
    nodes = [node for node in subschemas(schema) if isinstance(node.get("pattern"), str)]
    diverted = [node for node in nodes if _compile_if_backtracking(node["pattern"])]
    for node in diverted:
        node[KEYWORD] = node.pop("pattern")
    return bool(diverted)


class BoundedPattern:
    """The validator's implementation of `KEYWORD`: a pattern match within the time budget."""

    def __init__(self, parent: Any, pattern: str, path: Any) -> None:
        self._pattern, self._compiled = pattern, _compile_if_backtracking(pattern)

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._matches(instance):
            raise ValueError(f'"{instance}" does not match "{self._pattern}"')

    def _matches(self, text: str) -> bool:
        budget, began = _budget.get(), time.thread_time()
        if budget.is_spent or self._compiled is None:
            return False
        try:
            return bool(self._compiled.search(text, timeout=budget.seconds, concurrent=True))
        except TimeoutError:
            budget.seconds = 0
            return False
        finally:
            budget.seconds -= time.thread_time() - began


@lru_cache(maxsize=1024)
def _compile_if_backtracking(pattern: str) -> regex.Pattern[str] | None:
    """Compile a pattern that needs backtracking. Return None if it needs none, or is invalid."""
    try:
        linear = jsonschema_rs.RegexOptions()
        jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=linear)
        return None
    except ValueError:
        pass
    # In JSON Schema, \d and \w match only ASCII. But the ASCII flag would narrow \p{L} too, so
    # patterns with \p do not get it.
    flags = regex.UNICODE if r"\p" in pattern.lower() else regex.ASCII
    try:
        return regex.compile(for_python(pattern), flags)
    except regex.error:
        return None
