"""The palette as a toolset of Google's Agent Development Kit."""

from palette.hosts import needs

with needs("adk"):
    from palette.hosts.adk.toolset import PaletteToolset

__all__ = ["PaletteToolset"]
