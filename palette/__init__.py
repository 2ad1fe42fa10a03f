"""Tool discovery for LLM agents: a small baseline, `tool_search`, and the rest on demand.

Register tools and create agents in a `ToolRuntime`. A `Palette` hides all but the baseline tools
from each agent, and adds `tool_search`, with which the model unlocks the others. A `Session`
connects one agent to one conversation with a model. For a provider's API use `palette.providers`,
and for an agent framework use an adapter from `palette.hosts`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from palette.manager import Booster, Explanation, Match, Palette, PaletteConfig, SearchResult
    from palette.runtime import (
        Access,
        Agent,
        Ask,
        Binding,
        DamagedStateError,
        DisposedAgentError,
        ErrorCode,
        Guard,
        Handle,
        Handler,
        ImageContent,
        OnProgress,
        Pause,
        Pending,
        Proceed,
        Restriction,
        Resumed,
        Role,
        TextContent,
        Tool,
        ToolCall,
        ToolError,
        ToolResult,
        ToolRuntime,
        ToolSchema,
        Wrapper,
        WrongTenantError,
    )
    from palette.search import Ranker
    from palette.session import ApprovalNeeded, Session

__all__ = [
    "Access",
    "Agent",
    "ApprovalNeeded",
    "Ask",
    "Binding",
    "Booster",
    "DamagedStateError",
    "DisposedAgentError",
    "ErrorCode",
    "Explanation",
    "Guard",
    "Handle",
    "Handler",
    "ImageContent",
    "Match",
    "OnProgress",
    "Palette",
    "PaletteConfig",
    "Pause",
    "Pending",
    "Proceed",
    "Ranker",
    "Restriction",
    "Resumed",
    "Role",
    "SearchResult",
    "Session",
    "TextContent",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "ToolRuntime",
    "ToolSchema",
    "Wrapper",
    "WrongTenantError",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import a name at its first use, so that `palette --help` need not load the library."""
        if name in __all__:
            for layer in ("runtime", "search", "manager", "session"):
                if name in (module := import_module(f"palette.{layer}")).__all__:
                    return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'palette' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
