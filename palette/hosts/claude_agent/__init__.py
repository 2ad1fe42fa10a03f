"""The palette in the Claude Agent SDK, as an in-process MCP server with hooks.

Claude Code talks to the model in its own process, so this adapter cannot rewrite requests or
replies. The tool list is always fixed, and Claude Code sees a hidden tool's call as `tool_call`.
`options` therefore applies the user's rules and hooks to the real name, and `server` does the rest.
A call takes this path:

1. Claude Code runs the `PreToolUse` hooks. `PaletteServer._pre_tool_use` resolves the real call,
   checks the rules and the guards, and records the call as admitted unless it is denied.
2. If the call needs approval, Claude Code asks `_can_use_tool`. If the user has no such callback, a
   guard's request defers the call, and a later run passes the answer in `approvals=`.
3. Claude Code calls the MCP server. `PaletteServer._call_tool` finds the admitted call by its id,
   and passes it to `Run.call`.

The host stores the record itself, from `PaletteServer.state()`.
"""

from palette.extras import needs, require_names

with needs("claude-agent"):
    import claude_agent_sdk  # noqa: F401

    require_names("claude-agent-sdk", "claude_agent_sdk:_build_input_schema")
    from palette.hosts.claude_agent.server import PaletteServer

__all__ = ["PaletteServer"]
