"""Tool discovery for LLM agents: a small baseline, `tool_search`, and the rest on demand.

Register tools and create agents in a `ToolRuntime`. A `Palette` hides all but the baseline tools
from each agent, and adds `tool_search`, with which the model unlocks the others. A `Session`
connects one agent to one conversation with a model. For a provider's API use `palette.providers`,
and for an agent framework use an adapter from `palette.hosts`.
"""

from palette.manager import Explanation, Match, Palette, PaletteConfig, SearchResult
from palette.runtime import (
    Access,
    Agent,
    Ask,
    Binding,
    Handle,
    ImageContent,
    Pause,
    Pending,
    Restriction,
    Resumed,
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
    "Pause",
    "Pending",
    "Ranker",
    "Restriction",
    "Resumed",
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
