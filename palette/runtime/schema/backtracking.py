"""Bounds the time of a `pattern` with a lookaround or a backreference.

The validator matches any other pattern in linear time. These need backtracking, which it cannot
interrupt, and during which it holds Python's lock. So they go to an engine that has a timeout.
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
"""Of processor time, for all such patterns in one call's arguments together."""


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
    token = _budget.set(budget := MatchBudget())
    try:
        yield budget
    finally:
        _budget.reset(token)


def divert_patterns(schema: Schema) -> bool:
    """Move each pattern that backtracks to `KEYWORD`, in place. Tell whether there was one."""
    nodes = [node for node in subschemas(schema) if isinstance(node.get("pattern"), str)]
    diverted = [node for node in nodes if _backtracking(node["pattern"])]
    for node in diverted:
        node[KEYWORD] = node.pop("pattern")
    return bool(diverted)


class BoundedPattern:
    """What the validator runs for `KEYWORD`."""

    def __init__(self, parent: Any, pattern: str, path: Any) -> None:
        self._pattern, self._compiled = pattern, _backtracking(pattern)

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
def _backtracking(pattern: str) -> regex.Pattern[str] | None:
    """Compile a pattern that the linear engine cannot take. Return None for any other."""
    try:
        linear = jsonschema_rs.RegexOptions()
        jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=linear)
        return None
    except ValueError:
        pass
    # In JSON Schema, \d and \w are ASCII. That flag would narrow \p{L} too.
    flags = regex.UNICODE if r"\p" in pattern.lower() else regex.ASCII
    try:
        return regex.compile(for_python(pattern), flags)
    except regex.error:
        return None
