"""One conversation: what it declares, its calls, and its stored state.

`Session` is public. The other names are for the formats and adapters of this library.
"""

from palette.session.content import only_text, parts, text_or_blocks
from palette.session.dispatch import tool_call_schema
from palette.session.legacy import ParsedRequest, resume_request, state_of_record
from palette.session.listing import (
    ClientSearch,
    Deferred,
    DeferredSchema,
    Fixed,
    Growing,
    Listing,
    PromptPrefix,
)
from palette.session.names import TOOL_CALL, wire_name
from palette.session.schemas import Adaptation
from palette.session.session import Session
from palette.session.stops import CUT_OFF, REFUSED, refusal_for
from palette.session.text import SearchReply, declined

__all__ = [
    "CUT_OFF",
    "REFUSED",
    "TOOL_CALL",
    "Adaptation",
    "ClientSearch",
    "Deferred",
    "DeferredSchema",
    "Fixed",
    "Growing",
    "Listing",
    "ParsedRequest",
    "PromptPrefix",
    "SearchReply",
    "Session",
    "declined",
    "only_text",
    "parts",
    "refusal_for",
    "resume_request",
    "state_of_record",
    "text_or_blocks",
    "tool_call_schema",
    "wire_name",
]
