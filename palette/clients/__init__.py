"""What we know of each MCP client: where its servers and rules are, and how it spells a tool."""
