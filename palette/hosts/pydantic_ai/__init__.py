"""The palette as a Pydantic AI toolset."""

from palette.extras import needs

with needs("pydantic-ai"):
    from palette.hosts.pydantic_ai.toolset import PaletteToolset

__all__ = ["PaletteToolset"]
