"""Respells a schema's `pattern` in the syntax that JavaScript, Python and Rust share.

A provider checks a pattern with an engine of its own, and one that it cannot read fails the whole
request. So what is sent never depends on what our validator happens to accept.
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
_SPELLINGS = {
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
# In a class, JavaScript reads `[` as itself, and so a `-` that follows `\w` or its like.
_IN_CLASS = re.compile(
    r"(?P<halves>(?i:\\ud[89a-f]..-\\ud[89a-f]..))|\[:\w+:\]|\\[wdsWDS]-(?!\])|\\.|\[|\](?!\Z)"
)
_LITERALS = {"[": r"\[", "]": r"\]", r"\_": "_"}
_LITERALS |= {rf"\{kind}-": rf"\{kind}\-" for kind in "wdsWDS"}
# Python's `$` also matches before a last newline, and its `\k` is spelt `\g`.
_IN_PYTHON = {"$": r"\Z", r"\k": r"\g"}


def portable(pattern: str) -> str:
    """Return a pattern with the same meaning. Most are returned as they are."""
    return _TOKEN.sub(lambda found: _respell(found[0]), pattern)


def for_python(pattern: str) -> str:
    """Return a portable pattern as a Python engine must get it to read it as JSON Schema does."""
    return _TOKEN.sub(lambda found: _IN_PYTHON.get(found[0], found[0]), pattern)


def _respell(token: str) -> str:
    if token in _SPELLINGS:
        return _SPELLINGS[token]
    if token.startswith("{,"):
        return "{0" + token[1:]
    if token.startswith("["):
        return "[" + _IN_CLASS.sub(_respell_in_class, token[1:])
    return token


def _respell_in_class(found: re.Match[str]) -> str:
    # JavaScript sees two surrogate halves where the others see one character past U+FFFF.
    return "\U00010000-\U0010ffff" if found["halves"] else _LITERALS.get(found[0], found[0])
