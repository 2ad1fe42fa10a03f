"""Repairs text from a server that would make the MCP SDK reject a whole message.

The usual cause is half an emoji: JavaScript that truncates a string can leave a lone surrogate.
"""

import codecs
import json
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from encodings import utf_8
from typing import Any

import httpx2
import mcp_types as types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

MAX_LINE_BYTES = 128 * 2**20
ENCODING = "palette_json"
"""UTF-8 that replaces lone surrogates. On stdio, a codec is the SDK's only hook before parsing."""

_HIGH, _LOW = r"\\ud[89ab][0-9a-f]{2}", r"\\ud[c-f][0-9a-f]{2}"
_STARTED = r"\\(?:u[0-9a-f]{0,3})?"
_ESCAPE = re.compile(
    rf"\\\\|{_HIGH}{_LOW}"
    rf"|(?P<unfinished>(?:{_HIGH}{_STARTED}|{_HIGH}|{_STARTED})\Z)"
    rf"|(?P<half>{_HIGH}|{_LOW})",
    re.IGNORECASE,
)


class _Decoder(codecs.IncrementalDecoder):
    def __init__(self, errors: str = "replace") -> None:
        super().__init__(errors)
        self._utf_8 = utf_8.IncrementalDecoder("replace")
        self._partial_escape = ""
        """An escape at the end of the last chunk, which the next one may complete."""

    def decode(self, input: Any, final: bool = False) -> str:
        text, self._partial_escape = self._partial_escape + self._utf_8.decode(input, final), ""
        return text if final else _ESCAPE.sub(self._repair, text)

    def _repair(self, escape: re.Match[str]) -> str:
        if escape["unfinished"]:
            self._partial_escape = escape[0]
            return ""
        return "\ufffd" if escape["half"] else escape[0]


class _LineDecoder(_Decoder):
    """Ends the connection if a line is too long, as the SDK would buffer it without limit."""

    _line_bytes = 0

    def decode(self, input: Any, final: bool = False) -> str:
        _, has_ended, rest = bytes(input).rpartition(b"\n")
        self._line_bytes = len(rest) + (0 if has_ended else self._line_bytes)
        if self._line_bytes > MAX_LINE_BYTES:
            raise ConnectionError(f"it wrote a line of over {MAX_LINE_BYTES:,} bytes")
        return super().decode(input, final)


_CODEC = codecs.CodecInfo(
    utf_8.encode, utf_8.decode, incrementaldecoder=_LineDecoder, name=ENCODING
)
codecs.register({ENCODING: _CODEC}.get)


class _RepairedBody(httpx2.AsyncByteStream):
    def __init__(self, original: httpx2.Response) -> None:
        self._original = original

    async def __aiter__(self) -> AsyncIterator[bytes]:
        decoder = _Decoder()
        async for chunk in self._original.aiter_bytes():
            yield decoder.decode(chunk).encode()
        yield decoder.decode(b"", final=True).encode()

    async def aclose(self) -> None:
        await self._original.aclose()


async def repair_response(response: httpx2.Response) -> None:
    """Replace lone surrogates in a response's body. This is an event hook for httpx."""
    original = httpx2.Response(
        response.status_code,
        headers=response.headers,
        stream=response.stream,
        request=response.request,
    )
    response.stream = _RepairedBody(original)
    response.headers.pop("content-encoding", None)  # `original` decompresses the body


def recover(error: ValidationError) -> SessionMessage | None:
    """Return the message in a line that the SDK rejected, or None if the line holds none.

    A response that cannot be repaired becomes an error response, so that its call does not hang.
    """
    message = error.errors()[0]["input"]
    if isinstance(message, str) and '"jsonrpc"' in message:
        # The JSON may follow other output, or contain a raw tab.
        with suppress(ValueError, RecursionError):
            message = json.JSONDecoder(strict=False).raw_decode(message, message.index('{"'))[0]
    match message:
        case {"jsonrpc": _, "id": int(id) | str(id)} if "method" not in message:
            with suppress(ValueError, RecursionError):
                line = json.dumps(message)
                return SessionMessage(types.jsonrpc_message_adapter.validate_json(line))
            text = f"its answer breaks the protocol: {message.get('error', '')!s:.300}"
            broken = types.ErrorData(code=types.PARSE_ERROR, message=text.removesuffix(": "))
            return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=id, error=broken))
    return None
