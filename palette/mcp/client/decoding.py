"""Repairs the text that a server sends, where the SDK would refuse a whole message.

Above all that is half an emoji: JavaScript that cuts a text can leave half of a surrogate pair.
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
"""UTF-8 with that repair. On stdio, an encoding is the SDK's only hook before its parser."""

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
        self._held = ""
        """An escape at the end of the last chunk, which the next one may complete."""

    def decode(self, input: Any, final: bool = False) -> str:
        text, self._held = self._held + self._utf_8.decode(input, final), ""
        return text if final else _ESCAPE.sub(self._repair, text)

    def _repair(self, escape: re.Match[str]) -> str:
        if escape["unfinished"]:
            self._held = escape[0]
            return ""
        return "\ufffd" if escape["half"] else escape[0]


class _LineDecoder(_Decoder):
    """Ends the connection at a line that is too long, which the SDK would hold without limit."""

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
    """Make the same repair in the body of a response. This is an event hook for httpx."""
    original = httpx2.Response(
        response.status_code,
        headers=response.headers,
        stream=response.stream,
        request=response.request,
    )
    response.stream = _RepairedBody(original)
    response.headers.pop("content-encoding", None)  # the original undoes any compression


def recover(error: ValidationError) -> SessionMessage | None:
    """Return the message in a line that the SDK has rejected, or None if it holds none.

    A response that is beyond repair becomes an error, so that its call does not wait in vain.
    """
    message = error.errors()[0]["input"]
    if isinstance(message, str) and '"jsonrpc"' in message:
        with suppress(ValueError, RecursionError):  # it may follow other output, or hold a raw tab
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
