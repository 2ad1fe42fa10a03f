"""Tools as a model meets them: legal names and schemas, lists that spare the cache, and calls.

The providers, the framework adapters and the MCP gateway are built on this. None of it is public.
"""

from palette.wire.bridge import Bridge
from palette.wire.content import only_text, parts, text_or_blocks
from palette.wire.conversation import Call, Conversation, Opening, Outcome
from palette.wire.dispatch import (
    found_tools,
    names_in,
    search_text,
    tool_call_schema,
    unwrap,
    with_schema,
)
from palette.wire.flat_list import FlatList
from palette.wire.names import TOOL_CALL, wire_name
from palette.wire.schemas import Adaptation

__all__ = [
    "TOOL_CALL",
    "Adaptation",
    "Bridge",
    "Call",
    "Conversation",
    "FlatList",
    "Opening",
    "Outcome",
    "found_tools",
    "names_in",
    "only_text",
    "parts",
    "search_text",
    "text_or_blocks",
    "tool_call_schema",
    "unwrap",
    "wire_name",
    "with_schema",
]
