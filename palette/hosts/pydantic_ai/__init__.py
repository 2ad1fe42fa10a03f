"""The palette as a capability of Pydantic AI."""

from palette.hosts import needs

with needs("pydantic-ai"):
    from palette.hosts.pydantic_ai.capability import PaletteCapability

__all__ = ["PaletteCapability"]
