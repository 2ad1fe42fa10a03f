"""The palette as a toolset of Google's Agent Development Kit."""

from palette.hosts import needs, require_names

with needs("adk"):
    import google.adk  # noqa: F401

    require_names(
        "google-adk",
        "google.adk.tools:BaseTool._get_declaration",
        "google.adk.agents.readonly_context:ReadonlyContext._invocation_context",
    )
    from palette.hosts.adk.toolset import PaletteToolset

__all__ = ["PaletteToolset"]
