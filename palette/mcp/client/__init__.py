"""The half that reaches MCP servers."""
