"""The palette in the OpenAI Agents SDK: an agent class, and the runner that ends its runs."""

from palette.hosts import needs

with needs("openai-agents"):
    from palette.hosts.openai_agents.agent import PaletteAgent
    from palette.hosts.openai_agents.runner import PaletteRunner

__all__ = ["PaletteAgent", "PaletteRunner"]
