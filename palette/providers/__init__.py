"""An agent's tools in a model provider's wire format: plain dicts in and out."""

from palette.providers.anthropic import AnthropicTools
from palette.providers.chat import ChatTools
from palette.providers.gemini import GeminiTools
from palette.providers.responses import ResponsesTools
from palette.session import ApprovalNeeded

__all__ = ["AnthropicTools", "ApprovalNeeded", "ChatTools", "GeminiTools", "ResponsesTools"]
