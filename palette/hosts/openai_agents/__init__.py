"""The palette in the OpenAI Agents SDK: an agent class, and the runner that ends its runs."""

from palette.hosts import needs, require_names

with needs("openai-agents"):
    import agents  # noqa: F401

    require_names(
        "openai-agents",
        "agents:Model._reports_dispatch",
        "agents.mcp:MCPUtil._apply_agent_approval_policy",
    )
    from palette.hosts.openai_agents.agent import PaletteAgent
    from palette.hosts.openai_agents.runner import PaletteRunner

__all__ = ["PaletteAgent", "PaletteRunner"]
