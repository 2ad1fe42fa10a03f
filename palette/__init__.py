"""Tool discovery for LLM agents: a small baseline, `tool_search`, and the rest on demand."""

from palette.manager import Explanation, Match, Palette, PaletteConfig, SearchResult
from palette.runtime import (
    Access,
    Agent,
    Ask,
    Binding,
    Handle,
    ImageContent,
    Pending,
    Restriction,
    TextContent,
    Tool,
    ToolCall,
    ToolError,
    ToolResult,
    ToolRuntime,
    ToolSchema,
)
from palette.search import Ranker
from palette.session import Session

__all__ = [
    "Access",
    "Agent",
    "Ask",
    "Binding",
    "Explanation",
    "Handle",
    "ImageContent",
    "Match",
    "Palette",
    "PaletteConfig",
    "Pending",
    "Ranker",
    "Restriction",
    "SearchResult",
    "Session",
    "TextContent",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "ToolRuntime",
    "ToolSchema",
]
