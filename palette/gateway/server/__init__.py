"""The half that serves the palette to MCP clients."""
