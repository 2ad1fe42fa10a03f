"""One conversation: what it declares, a turn's calls and approvals, and its stored state.

`Session` is public. The other names are for the formats and adapters of this library.
"""

from palette.session.content import only_text, parts, text_or_blocks
from palette.session.dispatch import tool_call_schema, unwrap
from palette.session.images import NO_IMAGES, ImageLimits
from palette.session.listing import (
    ClientSearch,
    Deferred,
    DeferredSchema,
    Fixed,
    Growing,
    Listing,
    unavailable,
)
from palette.session.names import TOOL_CALL, wire_name
from palette.session.schemas import Adaptation
from palette.session.session import Session, session_with
from palette.session.state import State
from palette.session.stops import CUT_OFF, REFUSED, refusal_for
from palette.session.text import Reply, SearchReply, declined
from palette.session.translator import Listed, Translator
from palette.session.turn import ApprovalNeeded, Approvals, Call

__all__ = [
    "CUT_OFF",
    "NO_IMAGES",
    "REFUSED",
    "TOOL_CALL",
    "Adaptation",
    "ApprovalNeeded",
    "Approvals",
    "Call",
    "ClientSearch",
    "Deferred",
    "DeferredSchema",
    "Fixed",
    "Growing",
    "ImageLimits",
    "Listed",
    "Listing",
    "Reply",
    "SearchReply",
    "Session",
    "State",
    "Translator",
    "declined",
    "only_text",
    "parts",
    "refusal_for",
    "session_with",
    "text_or_blocks",
    "tool_call_schema",
    "unavailable",
    "unwrap",
    "wire_name",
]
