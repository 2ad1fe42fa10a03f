"""The palette as LangChain agent middleware."""

from palette.hosts import needs

with needs("langchain"):
    from palette.hosts.langchain.middleware import PaletteMiddleware

__all__ = ["PaletteMiddleware"]
