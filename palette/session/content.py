"""A result's parts, as far as a provider takes them."""

from collections.abc import Callable, Collection
from typing import TypeVar

from palette.runtime import ImageContent, TextContent, ToolResult

T = TypeVar("T")

_BASE64_STARTS = {
    "R0lGOD": "image/gif",
    "/9j/": "image/jpeg",
    "iVBORw": "image/png",
    "UklGR": "image/webp",
}
IMAGE_TYPES = (*_BASE64_STARTS.values(),)
NO_OUTPUT = TextContent(text="(No output.)")


def parts(
    result: ToolResult, image_types: Collection[str] = IMAGE_TYPES
) -> list[TextContent | ImageContent]:
    """Return at least one part, and no blank text, which providers reject."""
    kept = [
        part if part.type == "text" else _image(part, image_types)
        for part in result.content
        if part.type == "image" or part.text.strip()
    ]
    return kept or [NO_OUTPUT]


def _image(image: ImageContent, image_types: Collection[str]) -> TextContent | ImageContent:
    """A provider rejects the whole request for a data URL, an empty image, or a wrong type."""
    data = image.data.rpartition(",")[2]
    found = (kind for start, kind in _BASE64_STARTS.items() if data.startswith(start))
    mime_type = next(found, image.mime_type)
    if data and mime_type in image_types:
        return ImageContent(data=data, mime_type=mime_type)
    return TextContent(text=f"(An image of type {mime_type}, which cannot be shown here.)")


def only_text(result: ToolResult) -> str:
    return "\n".join(part.text for part in parts(result, ()) if part.type == "text")


def text_or_blocks(
    result: ToolResult, block: Callable[[TextContent | ImageContent], T]
) -> str | list[T]:
    """Plain text, or `block` of each part if there is an image to show."""
    shown = parts(result)
    return [*map(block, shown)] if any(p.type == "image" for p in shown) else only_text(result)
