"""Results, from MCP's form to the runtime's and back."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import mcp_types as types
from pydantic import Field
from pydantic_core import from_json, to_json

from palette.runtime import ErrorCode, ImageContent, TextContent, ToolResult


class Relayed(ToolResult):
    """A server's result, which keeps its original form for the gateway."""

    original: types.CallToolResult = Field(exclude=True, repr=False)
    """The gateway passes this on, with the audio and resources that a `ToolResult` lacks."""
    server: str = Field(exclude=True)


def from_mcp(result: types.CallToolResult, server: str) -> ToolResult:
    value = result.structured_content
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    content = [_part(block) for block in result.content]
    if value is not None and not _is_in_text(value, texts):
        content.append(TextContent(text=to_json(value).decode()))
    if value is None and not result.is_error:
        value = "\n".join(part.text for part in content if part.type == "text") or None
    code: ErrorCode | None = "failed" if result.is_error else None
    return Relayed(
        value=value, content=tuple(content), error_code=code, original=result, server=server
    )


def _is_in_text(value: Any, texts: list[str]) -> bool:
    """Tell whether the text already has every string and number of the structured content."""
    leaves = [*_leaves(value)]
    told: set[Any] = set()
    for text in texts:
        with suppress(ValueError):
            told.update(_leaves(from_json(text)))
    missing, whole = [leaf for leaf in leaves if leaf not in told], "\n".join(texts)
    # Prose that holds more values than this would take too long to check, and is rare.
    return bool(texts) and len(missing) <= 100 and all(str(leaf) in whole for leaf in missing)


def _leaves(value: Any) -> Iterator[Any]:
    stack = [value]
    while stack:
        if isinstance(node := stack.pop(), dict | list):
            stack += node.values() if isinstance(node, dict) else node
        elif node is not None:
            yield node


def to_mcp(result: ToolResult, objects_only: bool) -> types.CallToolResult:
    """Turn a result into MCP's form. `objects_only` wraps other structured content in an object."""
    if not isinstance(result, Relayed):
        # No structured content: some clients would show the model that, and not the text.
        content = [part.model_dump() for part in result.content]
        return types.CallToolResult.model_validate({"content": content, "isError": result.is_error})
    original = result.original
    structured = original.structured_content
    if objects_only and not isinstance(structured, dict | None):
        structured = {"result": structured}
    extra = {} if structured is None else {"structured_content": structured}
    # Many clients show the model nothing but `content`.
    blocks = original.content or [types.TextContent(text=result.text)]
    return types.CallToolResult(content=blocks, is_error=original.is_error, **extra)


def _part(block: types.ContentBlock) -> TextContent | ImageContent:
    match block:
        case types.TextContent():
            return TextContent(text=block.text)
        case types.ImageContent():
            return ImageContent(data=block.data, mime_type=block.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return TextContent(text=resource.text)
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            if resource.mime_type and resource.mime_type.startswith("image/"):
                return ImageContent(data=resource.blob, mime_type=resource.mime_type)
            return TextContent(text=f"[The binary resource {resource.uri} cannot be shown.]")
        case types.ResourceLink():
            return TextContent(text=f"[{block.name}: {block.uri}]")
    return TextContent(text=f"[Content of type {block.type} cannot be shown.]")
