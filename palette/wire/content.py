"""A result's parts, as far as a provider takes them."""

from collections.abc import Collection

from palette.runtime import ImageContent, TextContent, ToolResult

IMAGE_TYPES = ("image/gif", "image/jpeg", "image/png", "image/webp")


def parts(
    result: ToolResult, image_types: Collection[str] = IMAGE_TYPES
) -> list[TextContent | ImageContent]:
    """Never empty, and without blank text, which providers reject."""
    kept = [
        part
        if part.type == "text" or part.mime_type in image_types
        else TextContent(text=f"(An image of type {part.mime_type}, which cannot be shown here.)")
        for part in result.content
        if part.type == "image" or part.text.strip()
    ]
    return kept or [TextContent(text="(No output.)")]


def only_text(result: ToolResult) -> str:
    return "\n".join(part.text for part in parts(result, ()) if part.type == "text")


def has_images(result: ToolResult) -> bool:
    return any(part.type == "image" for part in parts(result))
