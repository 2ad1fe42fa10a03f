"""The palette in the Claude Agent SDK, as an in-process MCP server with hooks."""

from palette.hosts import needs

with needs("claude-agent"):
    from palette.hosts.claude_agent.server import PaletteServer

__all__ = ["PaletteServer"]
