"""Converts a result's text and image parts to forms that providers accept."""

from collections.abc import Callable
from typing import TypeVar

from palette.runtime import ImageContent, TextContent, ToolResult
from palette.session.images import ANY_PROVIDER, NO_IMAGES, ImageLimits, sendable

T = TypeVar("T")

NO_OUTPUT = TextContent(text="(No output.)")


def parts(
    result: ToolResult, limits: ImageLimits = ANY_PROVIDER
) -> list[TextContent | ImageContent]:
    """Return a result's parts in provider-safe form: at least one part, and no blank text."""
    kept = [
        part if part.type == "text" else sendable(part, limits)
        for part in result.content
        if part.type == "image" or part.text.strip()
    ]
    return kept or [NO_OUTPUT]


def text_of(result: ToolResult) -> str:
    return "\n".join(part.text for part in result.content if part.type == "text")


def with_text(result: ToolResult, text: str) -> ToolResult:
    """Return the result with one text in place of all its texts. Its images stay."""
    images = [part for part in result.content if part.type == "image"]
    return result.model_copy(update={"text": text, "content": (TextContent(text=text), *images)})


def only_text(result: ToolResult) -> str:
    return "\n".join(part.text for part in parts(result, NO_IMAGES) if part.type == "text")


def text_or_blocks(
    result: ToolResult,
    block: Callable[[TextContent | ImageContent], T],
    limits: ImageLimits = ANY_PROVIDER,
) -> str | list[T]:
    """Return plain text or, if the result has an image, `block(part)` for each part."""
    shown = parts(result, limits)
    texts = [part.text for part in shown if part.type == "text"]
    return "\n".join(texts) if len(texts) == len(shown) else [*map(block, shown)]
