"""Drivers for the library's own adapters, with the real frameworks and a scripted model.

Each framework's driver is in the module of its adapter's name, as it needs that extra.
"""

from palette.testing.drivers.providers import (
    AnthropicDriver,
    ChatDriver,
    GeminiDriver,
    ResponsesDriver,
)
from palette.testing.drivers.sessions import SessionDriver

__all__ = ["AnthropicDriver", "ChatDriver", "GeminiDriver", "ResponsesDriver", "SessionDriver"]
