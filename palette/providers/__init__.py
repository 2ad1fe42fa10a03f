"""An agent's tools in a model provider's wire format, for hosts that call the API directly.

Each of `anthropic`, `chat`, `gemini` and `responses` has one class that wraps a `Session`.
`declare()` returns the tools for a request. `answer()` runs the calls in a reply, and returns plain
dicts to append to the history. It also repairs anything in the reply that the provider would reject
when it is sent back. `replies` has the helpers for reading replies, and `requests` recovers a
session's state from a stored request.
"""

from palette.providers.anthropic import AnthropicTools
from palette.providers.chat import ChatTools
from palette.providers.gemini import GeminiTools
from palette.providers.responses import ResponsesTools
from palette.session import ApprovalNeeded

__all__ = ["AnthropicTools", "ApprovalNeeded", "ChatTools", "GeminiTools", "ResponsesTools"]
