"""A mention is a string in one of a client's rules that may refer to a tool or server.

The gateway never works out what a rule decides, because any part of a client's logic that it missed
would let a blocked tool run. It only asks whether a rule may concern a tool, and reads each string
in every way that a client might: as a name, as a glob and as a regular expression.
"""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import regex

_MAX_PATTERN_CHARS = 500
_MAX_SHOWN_CHARS = 80
_MATCH_SECONDS = 0.1
_WORDS = re.compile(r"[\w*?.:/-]+").findall
_HAS_REGEX_SYNTAX = re.compile(r"[|^$+\[\\{]|\.[*?]").search
_HAS_GLOB_SYNTAX = re.compile(r"[*?\[]").search
_MAY_HOLD_SECRET = re.compile(r"\s|://|=").search
_ARGUMENTS = re.compile(r"(?<=\w)(?<!Mcp)\([^)]*\)")
_PROSE = {"description", "statusMessage", "prompt", "$schema"}

Kind = Literal["rule", "denial", "hook", "grant"]
"""The effect of the rule that a mention is in.

A `denial` blocks tools, a `hook` inspects each call before it runs, and a `grant` lets tools run
without approval. Any other restriction is a `rule`.
"""


@dataclass(frozen=True)
class Mention:
    """One string in a file, and the keys that lead to it.

    Attributes:
        fingerprint: Tells apart two hooks with the same matcher, so that a waiver covers only one.
    """

    file: Path
    keys: tuple[str, ...]
    text: str
    kind: Kind = "rule"
    fingerprint: str = ""

    @property
    def id(self) -> str:
        """The identifier that a waiver stores. Changing its form invalidates existing waivers."""
        id = f"{self.file}: {'.'.join(self.keys)}: {self.text}"
        return f"{id} #{self.fingerprint}" if self.fingerprint else id

    def is_among(self, waived: Collection[str]) -> bool:
        """Return whether this mention's id is among the waived ids."""
        # A waiver from version 2 of the moved-servers file has no fingerprint.
        return self.id in waived or self.id.removesuffix(f" #{self.fingerprint}") in waived

    def __str__(self) -> str:
        """Return the file, the keys and the text. The text is omitted if it could hold a secret."""
        place = f"{self.file}, at {'.'.join(self.keys)}" if self.keys else str(self.file)
        is_safe = len(self.text) <= _MAX_SHOWN_CHARS and not _MAY_HOLD_SECRET(self.text)
        return f"{place}: {self.text}" if is_safe and self.text else place

    def may_mean(self, names: Collection[str]) -> bool:
        """Return whether the text matches any of the names as a word, a glob or a regex."""
        if not self.literals.isdisjoint(map(str.lower, names)):
            return True
        if self._glob and any(map(self._glob.match, names)):
            return True
        try:
            return self._is_regex and any(
                regex.search(self.text, name, timeout=_MATCH_SECONDS) for name in names
            )
        except (regex.error, TimeoutError):
            return self._is_matcher  # the client's regex engine may accept this matcher

    def begins_with(self, prefixes: tuple[str, ...]) -> bool:
        return any(word.startswith(prefixes) for word in self._words)

    @cached_property
    def is_about_servers(self) -> bool:
        """Whether the keys suggest a list of servers.

        Only then does a server's bare name count as a match, as it may be a common word like `git`.
        """
        return any("mcp" in key.lower() or "server" in key.lower() for key in self.keys)

    @property
    def is_pattern(self) -> bool:
        return self._is_regex or self._glob is not None

    @property
    def _is_matcher(self) -> bool:
        return self.keys[-1:] == ("matcher",)

    @cached_property
    def _is_regex(self) -> bool:
        looks_like_one = len(self.text) < _MAX_PATTERN_CHARS and _HAS_REGEX_SYNTAX(self.text)
        return self._is_matcher or bool(looks_like_one and " " not in self.text)

    @cached_property
    def _words(self) -> list[str]:
        """The whole text, and each word in it.

        Words count because one string may hold a list of tools, or a command that names a tool.
        Outside hooks, arguments are dropped: `Bash(*x*)` is only about Bash.
        """
        text = self.text if "hooks" in self.keys else _ARGUMENTS.sub("", self.text)
        words = [word for word in _WORDS(text) if any(map(str.isalnum, word))]
        return [*dict.fromkeys([self.text[:_MAX_PATTERN_CHARS], *words])]

    @cached_property
    def literals(self) -> frozenset[str]:
        return frozenset(map(str.lower, self._words))

    @cached_property
    def _glob(self) -> re.Pattern[str] | None:
        globs = [fnmatch.translate(word) for word in self._words if _HAS_GLOB_SYNTAX(word)]
        return re.compile("|".join(globs), re.IGNORECASE) if globs else None


class MentionIndex:
    """An index of mentions. A gateway looks up each of its tools among thousands of them."""

    def __init__(self, mentions: list[Mention]) -> None:
        self.all = mentions
        self.about_servers = [each for each in mentions if each.is_about_servers]
        self._by_literal: dict[str, list[Mention]] = defaultdict(list)
        self._alike_patterns: dict[tuple[object, ...], list[Mention]] = defaultdict(list)
        for mention in mentions:
            for literal in mention.literals:
                self._by_literal[literal].append(mention)
            if mention.is_pattern:
                self._alike_patterns[mention.keys, mention.text].append(mention)

    def that_may_mean(self, names: Collection[str]) -> list[Mention]:
        found = [each for name in names for each in self._by_literal.get(name.lower(), ())]
        for alike in self._alike_patterns.values():
            if alike[0].may_mean(names):
                found += alike
        return [*dict.fromkeys(found)]


def mentions_in(file: Path, value: Any, *keys: str, kind: Kind = "rule") -> Iterator[Mention]:
    """Yield a mention for every key and string in `value`, which is located at `keys`."""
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


def mentions_in_text(file: Path, text: str | None) -> list[Mention]:
    """Return the mentions in a file that cannot be parsed.

    `text` is None for a file that is too large, or an administrator's policy that cannot be read.
    It may concern any tool.
    """
    if text is None:
        return [Mention(file, ("cannot be read",), "*", "hook")]
    # Dropping NULs makes UTF-16 text readable.
    words = dict.fromkeys(_WORDS(text.replace("\0", "")))
    return [Mention(file, ("unreadable",), word) for word in words if re.search("[_:/]", word)]


def without(document: Any, *keys: str) -> Any:
    if not isinstance(document, Mapping):
        return document
    return {key: value for key, value in document.items() if key not in keys}


def value_at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, Mapping) else None
    return document


def table_at(document: Any, *keys: str) -> Mapping[str, Any]:
    """Return the mapping at `keys`, or an empty one if there is none."""
    found = value_at(document, *keys)
    if not isinstance(found, Mapping):
        return {}
    has_text_keys = all(isinstance(key, str) for key in found)  # YAML allows others
    return found if has_text_keys else {str(key): item for key, item in found.items()}


def list_at(document: Any, *keys: str) -> list[Any]:
    """Return the list at `keys`. A single string counts as a list of one."""
    found = value_at(document, *keys)
    if isinstance(found, str):
        return [found]
    return found if isinstance(found, list) else []


def provider_safe(name: str) -> str:
    """Return a server's or tool's provider-safe name, which most clients also use in rules."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
