"""The palette in Pydantic AI: a capability, and the toolset that it is built on."""

from palette.hosts import needs

with needs("pydantic-ai"):
    from palette.hosts.pydantic_ai.capability import PaletteCapability
    from palette.hosts.pydantic_ai.toolset import PaletteToolset

__all__ = ["PaletteCapability", "PaletteToolset"]
