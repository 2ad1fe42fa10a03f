"""Results, from MCP's form to the runtime's and back."""

import mcp_types as types
from pydantic import Field

from palette.runtime import ErrorCode, ImageContent, TextContent, ToolResult


class _Relayed(ToolResult):
    original: types.CallToolResult = Field(exclude=True, repr=False)
    """The gateway passes this on, with the audio and resources that a `ToolResult` lacks."""


def from_mcp(result: types.CallToolResult) -> ToolResult:
    content = [_part(block) for block in result.content]
    value = result.structured_content
    if value is None and not result.is_error:
        value = "\n".join(part.text for part in content if part.type == "text") or None
    code: ErrorCode | None = "failed" if result.is_error else None
    return _Relayed(value=value, content=tuple(content), error_code=code, original=result)


def to_mcp(result: ToolResult, objects_only: bool) -> types.CallToolResult:
    """With `objects_only`, for the older protocol, other structured content is wrapped."""
    if not isinstance(result, _Relayed):
        # No structured content: some clients would show the model that, and not the text.
        content = [part.model_dump() for part in result.content]
        return types.CallToolResult.model_validate({"content": content, "isError": result.is_error})
    original = result.original
    structured = original.structured_content
    if objects_only and not isinstance(structured, dict | None):
        structured = {"result": structured}
    extra = {} if structured is None else {"structured_content": structured}
    return types.CallToolResult(content=original.content, is_error=original.is_error, **extra)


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
