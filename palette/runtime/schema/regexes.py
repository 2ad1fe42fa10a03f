"""Rewrites a schema's `pattern` in the regex syntax that JavaScript, Python and Rust share.

A provider checks each pattern with its own regex engine, and one unreadable pattern fails the whole
request. So patterns are always rewritten, whether or not the local validator accepts the original.
"""

import re

_TOKEN = re.compile(
    r"""
      \\[pPux]\{[\w=^ -]+\}                     # an escape with braces, as in \p{L}
    | \\.
    | \[\^?\](?:\\.|[^\]\[\\])*+\]              # Python's class that starts with ], as in [^]"]
    | \[(?:\[:\w+:\]|\\.|[^\]\\])*+\]?
    | \{\d+(?:,\d*)?\} | \{,\d+\}
    | [{}$]
    """,
    re.DOTALL | re.VERBOSE,
)
_PORTABLE_TOKENS = {
    "[^]": r"[\s\S]",
    "[]": r"[^\s\S]",
    "{": r"\{",
    "}": r"\}",
    r"\A": "^",
    r"\Z": "$",
    r"\z": "$",
    r"\_": "_",
    r"\<": "<",
    r"\>": ">",
}
# Inside a character class, JavaScript reads `[` literally, and also a `-` after `\w`, `\d` or `\s`.
# Other engines need both escaped.
_IN_CLASS = re.compile(
    r"(?P<halves>(?i:\\ud[89a-f]..-\\ud[89a-f]..))|\[:\w+:\]|\\[wdsWDS]-(?!\])|\\.|\[|\](?!\Z)"
)
_LITERALS = {"[": r"\[", "]": r"\]", r"\_": "_"}
_LITERALS |= {rf"\{kind}-": rf"\{kind}\-" for kind in "wdsWDS"}
# Python's `$` also matches before a final newline, and Python writes `\k` as `\g`.
_IN_PYTHON = {"$": r"\Z", r"\k": r"\g"}


def portable(pattern: str) -> str:
    """Return an equivalent pattern in the shared syntax. Most patterns are unchanged."""
    return _TOKEN.sub(lambda found: _portable_token(found[0]), pattern)


def for_python(pattern: str) -> str:
    """Adapt a portable pattern so that a Python engine matches it as JSON Schema specifies."""
    return _TOKEN.sub(lambda found: _IN_PYTHON.get(found[0], found[0]), pattern)


def _portable_token(token: str) -> str:
    if token in _PORTABLE_TOKENS:
        return _PORTABLE_TOKENS[token]
    if token.startswith("{,"):
        return "{0" + token[1:]
    if token.startswith("["):
        return "[" + _IN_CLASS.sub(_portable_in_class, token[1:])
    return token


def _portable_in_class(found: re.Match[str]) -> str:
    # JavaScript sees two surrogate halves where other engines see one character past U+FFFF.
    return "\U00010000-\U0010ffff" if found["halves"] else _LITERALS.get(found[0], found[0])
