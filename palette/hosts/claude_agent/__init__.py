"""The palette in the Claude Agent SDK, as an in-process MCP server with hooks."""

from palette.hosts import needs, require_names

with needs("claude-agent"):
    import claude_agent_sdk  # noqa: F401

    require_names("claude-agent-sdk", "claude_agent_sdk:_build_input_schema")
    from palette.hosts.claude_agent.server import PaletteServer

__all__ = ["PaletteServer"]
