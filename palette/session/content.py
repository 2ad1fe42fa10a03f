"""A result's parts, as far as a provider takes them."""

from collections.abc import Callable, Collection
from typing import TypeVar

from palette.runtime import ImageContent, TextContent, ToolResult

T = TypeVar("T")

IMAGE_TYPES = ("image/gif", "image/jpeg", "image/png", "image/webp")
NO_OUTPUT = TextContent(text="(No output.)")


def parts(
    result: ToolResult, image_types: Collection[str] = IMAGE_TYPES
) -> list[TextContent | ImageContent]:
    """Return at least one part, and no blank text, which providers reject."""
    kept = [
        part
        if part.type == "text" or part.mime_type in image_types
        else TextContent(text=f"(An image of type {part.mime_type}, which cannot be shown here.)")
        for part in result.content
        if part.type == "image" or part.text.strip()
    ]
    return kept or [NO_OUTPUT]


def only_text(result: ToolResult) -> str:
    return "\n".join(part.text for part in parts(result, ()) if part.type == "text")


def text_or_blocks(
    result: ToolResult, block: Callable[[TextContent | ImageContent], T]
) -> str | list[T]:
    """Plain text, or `block` of each part if there is an image to show."""
    shown = parts(result)
    return [*map(block, shown)] if any(p.type == "image" for p in shown) else only_text(result)
