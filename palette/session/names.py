"""Encodes tool names and argument keys that a provider would reject.

An encoded name is the original with its illegal characters replaced, plus `_x` and a hash. It
depends on the original alone, so it is the same in every request and every process.
"""

import hashlib
import re

TOOL_CALL = "tool_call"

_IS_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}").fullmatch
_IS_LEGAL_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}").fullmatch
_ILLEGAL = re.compile(r"^[0-9-]|[^A-Za-z0-9_-]")
_ENCODED_SUFFIX = re.compile(r"_x[0-9a-f]{10}\Z")


def wire_name(name: str) -> str:
    """Return a tool's provider-safe name. Most names are already safe, and are unchanged."""
    legal = _IS_LEGAL_NAME(name) and name != TOOL_CALL
    # A name that merely looks encoded is encoded too, or it could collide with another tool's.
    return name if legal and not is_encoded(name) else encoded(name)


def wire_key(key: str) -> str:
    return key if _IS_LEGAL_KEY(key) and not is_encoded(key) else encoded(key)


def is_encoded(name: str) -> bool:
    return bool(_ENCODED_SUFFIX.search(name))


def encoded(text: str) -> str:
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    short = text if len(text) <= 52 else f"{text[:19]}_{text[-32:]}"
    return f"{_ILLEGAL.sub('_', short)}_x{digest[:10]}"
