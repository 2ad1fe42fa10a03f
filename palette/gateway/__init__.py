"""The MCP gateway (`server`), and the installer that puts a client's servers behind it (`setup`).

The public names, `serve` and `asgi_app`, are in `palette.mcp`.
"""

# `palette.mcp` imports this package for those names. Importing it first resolves the cycle.
import palette.mcp  # noqa: F401
