"""Connects to MCP servers, and registers their tools in a runtime.

Each layer uses the next:

- `servers` opens all the servers of a config, and `tools` registers each server's tools.
- `upstream` supervises one server, with a `cache` for lazy starts and `auth` for sign-ins.
- `connection` is one session with that server, and reads its lists through `listing`.
- `transport` opens the streams, with `decoding` to repair text and `lifeline` to end processes.

`caller` routes a server's questions and logs back to the gateway's clients.
"""
