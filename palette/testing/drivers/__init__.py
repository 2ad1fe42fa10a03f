"""Drivers for the library's own adapters, with the real frameworks and a scripted model.

`sessions` and `providers` need no framework, so their drivers are exported here. Each framework's
driver needs that framework's extra, so import it from the module named after its adapter. These
drivers all build on `live`.
"""

from palette.testing.drivers.providers import (
    AnthropicDriver,
    ChatDriver,
    GeminiDriver,
    ResponsesDriver,
)
from palette.testing.drivers.sessions import SessionDriver

__all__ = ["AnthropicDriver", "ChatDriver", "GeminiDriver", "ResponsesDriver", "SessionDriver"]
