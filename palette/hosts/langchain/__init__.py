"""The palette as LangChain agent middleware."""

from palette.extras import needs

with needs("langchain"):
    from palette.hosts.langchain.middleware import PaletteMiddleware

__all__ = ["PaletteMiddleware"]
