"""MCP servers as tools, and a gateway that serves the palette to any MCP client."""

from palette.extras import needs

with needs("mcp"):
    from palette.mcp.gateway import serve
    from palette.mcp.servers import connect

__all__ = ["connect", "serve"]
