"""Finds the strings in a client's files that may be about a tool.

We never work out what a rule decides, as whatever we missed of a client's logic would run. Every
key and value counts, in each way that a client might read it, unless it is known to be harmless.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

_MAX_PATTERN_CHARS = 500
_WORDS = re.compile(r"[\w*?.:/-]+").findall
_HAS_REGEX_SYNTAX = re.compile(r"[|^$+\[\\{]|\.[*?]").search


@dataclass(frozen=True)
class Mention:
    """One string in a file, and the keys that lead to it."""

    file: Path
    keys: tuple[str, ...]
    text: str

    def may_mean(self, names: Collection[str]) -> bool:
        """Tell whether it could mean any of these, as a name, a glob or a regular expression."""
        if any(fnmatchcase(name, word) for word in self._words for name in names):
            return True
        if not self._is_regex:
            return False
        try:
            return any(re.search(self.text, name) for name in names)
        except re.error:
            return self.is_matcher  # the client's own engine may read it

    @property
    def is_matcher(self) -> bool:
        return self.keys[-1:] == ("matcher",) and self.text != "matcher"

    @cached_property
    def _is_regex(self) -> bool:
        looks_like_one = len(self.text) < _MAX_PATTERN_CHARS and _HAS_REGEX_SYNTAX(self.text)
        return self.is_matcher or bool(looks_like_one and " " not in self.text)

    @cached_property
    def _words(self) -> list[str]:
        """A list may be one string, and a command may name a tool. `Bash(*)` is about Bash."""
        words = _WORDS(self.text)
        return [self.text, *(word for word in words if any(map(str.isalnum, word)))]


def mentions_in(file: Path, value: Any, keys: tuple[str, ...] = ()) -> Iterator[Mention]:
    """Yield every key and every string in a document."""
    if isinstance(value, str):
        yield Mention(file, keys, value)
    elif isinstance(value, list):
        for item in value:
            yield from mentions_in(file, item, keys)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield Mention(file, (*keys, str(key)), str(key))
            yield from mentions_in(file, item, (*keys, str(key)))
        if "hooks" in keys and "hooks" in value and not value.get("matcher"):
            yield Mention(file, (*keys, "matcher"), "*")  # such a hook runs for every tool
