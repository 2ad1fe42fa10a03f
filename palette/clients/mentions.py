"""Finds the strings in a client's files that may be about a tool.

We never work out what a rule decides, as whatever we missed of a client's logic would run. Every
key and value counts, in each way that a client might read it, unless it is known to be harmless.
"""

import fnmatch
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import regex

_MAX_PATTERN_CHARS = 500
_MATCH_SECONDS = 0.1
_WORDS = re.compile(r"[\w*?.:/-]+").findall
_HAS_REGEX_SYNTAX = re.compile(r"[|^$+\[\\{]|\.[*?]").search
_ARGUMENTS = re.compile(r"(?<=\w)(?<!Mcp)\([^)]*\)")
_PROSE = {"description", "statusMessage", "prompt", "$schema"}

Kind = Literal["rule", "denial", "hook"]


@dataclass(frozen=True)
class Mention:
    """One string in a file, and the keys that lead to it.

    A `denial` would also block the gateway, and a `hook` before a call can read its arguments. So
    those two matter even where they mean every tool.
    """

    file: Path
    keys: tuple[str, ...]
    text: str
    kind: Kind = "rule"

    @property
    def id(self) -> str:
        return f"{self.file}: {'.'.join(self.keys)}: {self.text}"

    def may_mean(self, names: Collection[str]) -> bool:
        """Tell whether it could mean any of these, as a name, a glob or a regular expression."""
        if self.text in names or any(map(self._as_glob.match, names)):
            return True
        try:
            return self._is_regex and any(
                regex.search(self.text, name, timeout=_MATCH_SECONDS) for name in names
            )
        except (regex.error, TimeoutError):
            return self._is_matcher  # the client's own engine may read it

    def begins_with(self, prefixes: tuple[str, ...]) -> bool:
        return any(word.startswith(prefixes) for word in self._words)

    @cached_property
    def is_about_servers(self) -> bool:
        """Only then does a server's bare name count, which may be as common a word as `git`."""
        return any("mcp" in key.lower() or "server" in key.lower() for key in self.keys)

    @property
    def _is_matcher(self) -> bool:
        return self.keys[-1:] == ("matcher",) and self.text != "matcher"

    @cached_property
    def _is_regex(self) -> bool:
        looks_like_one = len(self.text) < _MAX_PATTERN_CHARS and _HAS_REGEX_SYNTAX(self.text)
        return self._is_matcher or bool(looks_like_one and " " not in self.text)

    @cached_property
    def _words(self) -> list[str]:
        """A list may be one string, and a command may name a tool. `Bash(*x*)` is about Bash."""
        text = self.text if "hooks" in self.keys else _ARGUMENTS.sub("", self.text)
        words = [word for word in _WORDS(text) if any(map(str.isalnum, word))]
        return [*dict.fromkeys([self.text[:_MAX_PATTERN_CHARS], *words])]

    @cached_property
    def _as_glob(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, self._words)), re.IGNORECASE)


def mentions_in(file: Path, value: Any, *keys: str, kind: Kind = "rule") -> Iterator[Mention]:
    """Yield every key and every string in a value that stands at `keys`."""
    if isinstance(value, str):
        yield Mention(file, keys, value, kind)
    elif isinstance(value, list):
        for item in value:
            yield from mentions_in(file, item, *keys, kind=kind)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield Mention(file, (*keys, str(key)), str(key), kind)
            if key not in _PROSE:
                yield from mentions_in(file, item, *keys, str(key), kind=kind)


def mentions_at(file: Path, document: Any, *keys: str, kind: Kind = "rule") -> Iterator[Mention]:
    return mentions_in(file, value_at(document, *keys), *keys, kind=kind)


def hooks_before(file: Path, document: Any, *events: str) -> Iterator[Mention]:
    """Yield the matcher of each hook on these events. One without a matcher is for every tool."""
    for event in events:
        for hook in list_at(document, "hooks", event):
            matcher = str(value_at(hook, "matcher") or "*")
            yield Mention(file, ("hooks", event, "matcher"), matcher, "hook")


def without(document: Any, *keys: str) -> Any:
    if not isinstance(document, Mapping):
        return document
    return {key: value for key, value in document.items() if key not in keys}


def value_at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, Mapping) else None
    return document


def table_at(document: Any, *keys: str) -> Mapping[str, Any]:
    return found if isinstance(found := value_at(document, *keys), Mapping) else {}


def list_at(document: Any, *keys: str) -> list[Any]:
    """Return the list at `keys`. A single string counts as a list of one."""
    found = value_at(document, *keys)
    return found if isinstance(found, list) else [found] if isinstance(found, str) else []


def plain(name: str) -> str:
    """Spell a server's or tool's name as most clients do for the model, and so in their rules."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
