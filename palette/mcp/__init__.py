"""MCP servers as tools, and a gateway that serves the palette to any MCP client."""

from palette.extras import needs

with needs("mcp"):
    from palette.gateway.server.transports import asgi_app, serve
    from palette.mcp.client.servers import connect

__all__ = ["asgi_app", "connect", "serve"]
