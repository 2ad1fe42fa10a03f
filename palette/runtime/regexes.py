"""Respells a schema's `pattern` for the validator, which is stricter than JavaScript or Python."""

import re
from functools import lru_cache

import jsonschema_rs

_TOKEN = re.compile(r"\\[pP]\{\w+\}|\\.|\[(?:\\.|[^\]\\])*+\]?|\{\d+(?:,\d*)?\}|[{}]", re.S)
_TOKENS = {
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
_IN_CLASS = re.compile(r"(?P<halves>(?i:\\ud[89a-f]..-\\ud[89a-f]..))|\\[wdsWDS]-|\\.|\[")
_LITERALS = {"[": r"\[", r"\_": "_"} | {rf"\{kind}-": rf"\{kind}\-" for kind in "wdsWDS"}


def portable(pattern: str) -> str:
    """Return `pattern`, or a spelling with the same meaning if the validator takes only that."""
    if _compiles(pattern):
        return pattern
    respelt = _TOKEN.sub(lambda found: _respell(found[0]), pattern)
    return respelt if _compiles(respelt) else pattern


def _respell(token: str) -> str:
    if token in _TOKENS or not token.startswith("["):
        return _TOKENS.get(token, token)
    return "[" + _IN_CLASS.sub(_respell_in_class, token[1:])


def _respell_in_class(found: re.Match[str]) -> str:
    # JavaScript sees two surrogate halves where the validator sees one character past U+FFFF.
    return "\U00010000-\U0010ffff" if found["halves"] else _LITERALS.get(found[0], found[0])


@lru_cache(maxsize=1024)
def _compiles(pattern: str) -> bool:
    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        return False
    return True
