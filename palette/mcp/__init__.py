"""MCP servers as tools, and a gateway that serves the palette to any MCP client."""

from palette.extras import needs

with needs("mcp"):
    from palette.mcp.client.servers import connect
    from palette.mcp.server.transports import asgi_app, serve

__all__ = ["asgi_app", "connect", "serve"]
