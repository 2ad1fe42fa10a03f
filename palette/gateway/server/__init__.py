"""The MCP server that puts many servers' tools behind `tool_search`, `tool_call` and `tool_read`.

`transports` runs a `Gateway` on stdio or HTTP, and `gateway` routes each MCP request:

- `tool_list` builds the list of tools, and `growing_list` extends it under `--grow`.
- `calls` runs tool calls.
- `relay` forwards prompts, resources and completions.
- `requests` lets a request pause while the client is asked for input.

The upstream servers are reached through `palette.mcp.client`. "The older protocol" means the MCP
versions in which a server sends requests to its client. "The newer protocol" means
`MODERN_PROTOCOL_VERSIONS`, in which a server answers that it requires input.
"""
