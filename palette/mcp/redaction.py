"""Keeps the values in a server's entry out of messages. Any of them may be a secret."""

import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import quote, unquote

_MIN_CHARS = 6  # shorter values are flags and numbers, and hiding them would garble every message
_SEPARATORS = re.compile(r"[\s&?:@/,;\"']+")
_KEYS = re.compile(r"[\w.-]{1,40}=(?=[^=])")
_FLAG_OR_PACKAGE = re.compile(r"--[a-z-]+|@[a-z0-9-]+/[a-z0-9@.-]+")
_SITE_OF_LINK = re.compile(r"(https?://[\w.-]+(?::\d+)?/)(?=[\w?#])")

_LIBRARY_LOGGERS = ("httpx2", "mcp.client.sse", "mcp.client.stdio", "mcp.client.streamable_http")


class Secrets(logging.Filter):
    """Hides the values of one entry in texts, and in the records of the SDK's loggers."""

    def __init__(self, values: Iterable[str]) -> None:
        super().__init__()
        parts = {part for value in values if not _is_public(value) for part in _parts(value)}
        encodings = {*parts, *map(unquote, parts), *(quote(p, errors="replace") for p in parts)}
        long_enough = [each for each in encodings if len(each) >= _MIN_CHARS]
        self._texts = sorted(long_enough, key=lambda each: (-len(each), each))

    def hide(self, text: str) -> str:
        for secret in self._texts:
            text = text.replace(secret, "***")
        return text

    def hide_but_keep_sites(self, text: str) -> str:
        """Redact like `hide`, but keep each link's host, so that a sign-in link still works."""
        pieces = _SITE_OF_LINK.split(text)
        pieces[::2] = map(self.hide, pieces[::2])
        return "".join(pieces)

    def to_placeholders(self, text: str) -> str:
        """Return JSON text with a numbered placeholder for each secret."""
        escaped = [json.dumps(secret, ensure_ascii=False)[1:-1] for secret in self._texts]
        pattern = "|".join(map(re.escape, escaped)) or "(?!)"
        return re.sub(pattern, lambda found: f"\ue000{escaped.index(found[0])}\ue000", text)

    def from_placeholders(self, text: str) -> str:
        escaped = [json.dumps(secret, ensure_ascii=False)[1:-1] for secret in self._texts]
        return re.sub(r"\ue000(\d+)\ue000", lambda found: escaped[int(found[1])], text)

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == "mcp.client.stdio" and "parse" in str(record.msg):
            return False  # the transport reports a few such lines, with the server's name
        record.msg, record.args = self.hide(record.getMessage()), ()
        record.exc_info = None  # it quotes URLs, and scraps of the server's output
        return True

    @contextmanager
    def hidden_from_library_logs(self) -> Iterator[None]:
        loggers = [logging.getLogger(name) for name in _LIBRARY_LOGGERS]
        for logger in loggers:
            logger.addFilter(self)
        try:
            yield
        finally:
            for logger in loggers:
                logger.removeFilter(self)


def _is_public(value: str) -> bool:
    """Return whether a value is a path, flag or package name, which errors need to be useful."""
    is_path = os.path.isabs(value) and os.path.isdir(os.path.dirname(value).rstrip(os.sep))
    return is_path or os.path.exists(value) or bool(_FLAG_OR_PACKAGE.fullmatch(value))


def _parts(value: str) -> list[str]:
    """Return a value and its parts, as a server may print only a header's token or a password."""
    return [value, value.partition("=")[2], *_SEPARATORS.split(_KEYS.sub(" ", value))]
