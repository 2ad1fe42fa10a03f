"""Replaces an image that a provider would reject with a note that says why.

A rejected image stays in the history, and so fails every later request of its conversation too.
"""

import binascii
import struct
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from palette.runtime import ImageContent, TextContent

_SIGNATURES = {
    b"GIF8": "image/gif",
    b"\xff\xd8\xff": "image/jpeg",
    b"\x89PNG": "image/png",
    b"RIFF": "image/webp",
}
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}

_MAX_IMAGES = 100
_MAX_TOTAL_CHARS = 18_000_000
"""Bedrock takes a request of 20 MB, which must hold the text too."""
_MANY_IMAGES = 20
_SIDE_AMONG_MANY = 2000


class ImageLimits(NamedTuple):
    """The images that a provider accepts. The defaults are Anthropic's, which are the strictest."""

    types: Collection[str] = (*_SIGNATURES.values(),)
    base64_chars: int = 5 * 1024 * 1024
    side_pixels: int | None = 8000


ANY_PROVIDER = ImageLimits()
NO_IMAGES = ImageLimits(types=())


def sendable(image: ImageContent, limits: ImageLimits) -> TextContent | ImageContent:
    """Return the image as plain base64 under its true type, or a note on why it is left out."""
    # The data may be a data URL, or be wrapped over several lines.
    data = "".join(image.data.rpartition(",")[2].split())
    data += "=" * (-len(data) % 4)
    if len(data) > limits.base64_chars:
        return _note(f"it is over {limits.base64_chars:,} bytes as base64. Ask for a smaller one")
    try:
        file = binascii.a2b_base64(data, strict_mode=True)
    except ValueError:
        return _note("its data is not base64")
    kind = _type_of(file)
    if kind is None or (kind == "image/webp" and file[8:12] != b"WEBP"):  # WAV is RIFF too
        return _note(f"it is of type {image.mime_type[:60]}, but no GIF, JPEG, PNG or WebP file")
    if kind not in limits.types:
        return _note(f"its type, {kind}, cannot be shown here")
    width, height = _size(kind, file)
    if not (width and height and _is_whole(kind, file)):
        return _note("its file is cut off or damaged")
    if limits.side_pixels and max(width, height) > limits.side_pixels:
        too_large = f"at {width} by {height} pixels it is over {limits.side_pixels:,} on a side"
        return _note(f"{too_large}. Ask for a smaller one")
    return ImageContent(data=data, mime_type=kind)


class ImageBudget:
    """Keeps the images of one conversation within Anthropic's limits for a whole request."""

    def __init__(self) -> None:
        self._images: list[str] = []

    def recount(self, images: Iterable[str]) -> None:
        """Start again from the base64 of each image that the history still holds."""
        self._images = [*images]

    def admit(self, image: ImageContent) -> TextContent | ImageContent:
        """Count the image and return it, or return a note if the request could not hold it."""
        checked = sendable(image, ANY_PROVIDER)
        if checked.type == "text":
            return image  # it is replaced later, so it takes no room
        images = [*self._images, checked.data]
        if len(images) > _MAX_IMAGES or sum(map(len, images)) > _MAX_TOTAL_CHARS:
            return _note("this conversation has no room for more images")
        if len(images) > _MANY_IMAGES and max(map(_longest_side, images)) > _SIDE_AMONG_MANY:
            return _note(
                f"a conversation can hold over {_MANY_IMAGES} images only if none is over "
                f"{_SIDE_AMONG_MANY:,} pixels on a side"
            )
        self._images = images
        return image


def _longest_side(data: str) -> int:
    """Return the longer side in pixels of an image in base64, or 0 if that cannot be read."""
    with suppress(ValueError):
        file = binascii.a2b_base64(data)
        if kind := _type_of(file):
            return max(_size(kind, file))
    return 0


def _type_of(file: bytes) -> str | None:
    return next((kind for start, kind in _SIGNATURES.items() if file.startswith(start)), None)


def _note(why: str) -> TextContent:
    return TextContent(text=f"(An image is left out: {why}.)")


def _is_whole(kind: str, file: bytes) -> bool:
    """Tell whether the file is complete. Some programs write extra bytes after the end marker."""
    match kind:
        case "image/png":
            return b"IEND\xaeB`\x82" in file
        case "image/gif":
            return file.rstrip(b"\0\r\n").endswith(b"\0;")
        case "image/jpeg":  # a thumbnail has an end marker too, so look after the last scan starts
            return 0 < file.rfind(b"\xff\xda") < file.rfind(b"\xff\xd9")
    return len(file) >= 8 + int.from_bytes(file[4:8], "little")


def _size(kind: str, file: bytes) -> tuple[int, ...]:
    """Read the width and height from the header. Return zeros if they cannot be read."""
    with suppress(struct.error):
        match kind, file[12:16]:
            case "image/png", _:
                return struct.unpack_from(">II", file, 16)
            case "image/gif", _:
                return struct.unpack_from("<HH", file, 6)
            case "image/jpeg", _:
                return _jpeg_size(file)
            case _, b"VP8 ":
                return (*(side & 0x3FFF for side in struct.unpack_from("<HH", file, 26)),)
            case _, b"VP8L":
                [bits] = struct.unpack_from("<I", file, 21)
                return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
            case _, b"VP8X":
                sides = struct.unpack_from("3s3s", file, 24)
                return (*(int.from_bytes(side, "little") + 1 for side in sides),)
    return 0, 0


def _jpeg_size(file: bytes) -> tuple[int, int]:
    at = 2
    while True:
        _, marker, length = struct.unpack_from(">BBH", file, at)
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", file, at + 5)
            return width, height
        at += 1 if marker == 0xFF else 2 + length  # a marker may be padded
