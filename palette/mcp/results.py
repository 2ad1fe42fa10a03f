"""Converts tool results between MCP's form and the runtime's."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import mcp_types as types
from pydantic import Field
from pydantic_core import from_json, to_json

from palette.runtime import ErrorCode, ImageContent, TextContent, ToolResult, without_data

WRAPPED = "palette/structuredContent"
"""The key that wraps non-object structured content, which the SDK rejects from an older server."""

_MAX_VALUES_IN_PROSE = 100
"""The most values to look for in a result's text. More would be slow, and are rare."""
_WORDS = re.compile(r"-?\w+(?:\.\d+)?").findall


class Relayed(ToolResult):
    """A server's result, which keeps its original form for the gateway."""

    original: types.CallToolResult = Field(exclude=True, repr=False)
    """The gateway passes this on, with the audio and resources that a `ToolResult` lacks."""
    server: str = Field(exclude=True)


class LinksNeeded(ToolResult):
    """A server's error that holds links for the user to open. The gateway passes it on."""

    original: types.ErrorData = Field(exclude=True, repr=False)


def from_mcp(result: types.CallToolResult, server: str) -> ToolResult:
    if isinstance(result.structured_content, dict) and WRAPPED in result.structured_content:
        result.structured_content = result.structured_content[WRAPPED]
    value = result.structured_content
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    content = [_part(block) for block in result.content]
    if value is not None and not _is_in_text(value, texts):
        attachments = filter(None, map(_base64_of, result.content))
        content.append(TextContent(text=without_data(to_json(value).decode(), attachments)))
    if value is None and not result.is_error:
        value = "\n".join(part.text for part in content if part.type == "text") or None
    code: ErrorCode | None = "failed" if result.is_error else None
    return Relayed(
        value=value, content=tuple(content), error_code=code, original=result, server=server
    )


def _base64_of(block: types.ContentBlock) -> str | None:
    return getattr(block, "data", None) or getattr(getattr(block, "resource", None), "blob", None)


def _is_in_text(value: Any, texts: list[str]) -> bool:
    """Return whether the text already has every string and number of the structured content."""
    in_json: set[Any] = set()
    for text in texts:
        with suppress(ValueError):
            in_json.update(_leaves(from_json(text)))
    missing = [leaf for leaf in _leaves(value) if leaf not in in_json]
    if not texts or len(missing) > _MAX_VALUES_IN_PROSE:
        return False
    prose = "\n".join(texts)
    numbers = {str(leaf).lower() for leaf in missing if not isinstance(leaf, str)}
    has_strings = all(leaf in prose for leaf in missing if isinstance(leaf, str))
    return has_strings and (not numbers or numbers <= set(_WORDS(prose.lower())))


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
    extra: dict[str, Any] = {} if structured is None else {"structured_content": structured}
    if meta := end_to_end(original.meta):
        extra["_meta"] = meta
    # Many clients show the model only `content`, so include the text that `from_mcp` added.
    added = [part for part in result.content[len(original.content) :] if part.type == "text"]
    blocks = [*original.content, *(types.TextContent(text=part.text) for part in added)]
    return types.CallToolResult(content=blocks, is_error=original.is_error, **extra)


def end_to_end(meta: Any) -> Any:
    """Return a `_meta` without its hop-by-hop keys, which concern only one connection."""
    hop = ("io.modelcontextprotocol/", "progressToken", "progress_token")
    return {key: value for key, value in (meta or {}).items() if not key.startswith(hop)} or None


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


def repair_result(result: dict[str, Any]) -> None:
    """Repair a result in place where the SDK would refuse it, though its meaning is clear."""
    for key in ("isError", "_meta"):
        if result.get(key) in (None, []):
            result.pop(key, None)
    if not isinstance(content := result.get("content") or [], list):
        content = [{"type": "text", "text": content} if isinstance(content, str) else content]
    result["content"] = [*map(_repaired_block, content)]


def _repaired_block(block: Any) -> Any:
    match block:
        case {"type": "text" | "image" | "audio" | "resource" | "resource_link"}:
            return block
    return {"type": "text", "text": block if isinstance(block, str) else to_json(block).decode()}
