"""MCP servers as tools, and a gateway that serves the palette to any MCP client.

`config` finds the servers in a client's config, or in a file that `palette setup` wrote (`moved`).
`entry` parses each server's entry, with `variables` and `redaction`. The `client` package runs the
servers, and `results` converts their results. The gateway itself is in `palette.gateway`.
"""

from palette.extras import needs

with needs("mcp"):
    from palette.gateway.server.transports import asgi_app, serve
    from palette.mcp.client.servers import connect

__all__ = ["asgi_app", "connect", "serve"]
