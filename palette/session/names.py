"""Spellings that every provider accepts. They depend on the name alone, so they never change."""

import hashlib
import re

TOOL_CALL = "tool_call"

_IS_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}").fullmatch
_IS_LEGAL_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}").fullmatch
_ILLEGAL = re.compile(r"^[0-9-]|[^A-Za-z0-9_-]")
_MARK = re.compile(r"_x[0-9a-f]{10}\Z")


def wire_name(name: str) -> str:
    """Return a tool's name as every provider takes it. Most names are returned as they are."""
    legal = _IS_LEGAL_NAME(name) and name != TOOL_CALL
    # Encoding a name that only looks encoded keeps one tool from taking another's place.
    return name if legal and not is_encoded(name) else _encode(name)


def wire_key(key: str) -> str:
    return key if _IS_LEGAL_KEY(key) and not is_encoded(key) else _encode(key)


def is_encoded(name: str) -> bool:
    return bool(_MARK.search(name))


def _encode(text: str) -> str:
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    short = text if len(text) <= 52 else f"{text[:19]}_{text[-32:]}"
    return f"{_ILLEGAL.sub('_', short)}_x{digest[:10]}"
