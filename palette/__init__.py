"""Tool discovery for LLM agents: a small baseline, `tool_search`, and the rest on demand."""

from palette.manager import Explanation, Match, Palette, PaletteConfig, SearchResult
from palette.runtime import (
    Access,
    Agent,
    Binding,
    Handle,
    ImageContent,
    Restriction,
    TextContent,
    Tool,
    ToolCall,
    ToolResult,
    ToolRuntime,
    ToolSchema,
)
from palette.search import Ranker

__all__ = [
    "Access",
    "Agent",
    "Binding",
    "Explanation",
    "Handle",
    "ImageContent",
    "Match",
    "Palette",
    "PaletteConfig",
    "Ranker",
    "Restriction",
    "SearchResult",
    "TextContent",
    "Tool",
    "ToolCall",
    "ToolResult",
    "ToolRuntime",
    "ToolSchema",
]
