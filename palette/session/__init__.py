"""One conversation between a model and the runtime: its requests, calls and stored state.

`Session` is public. The other names are for this library's provider formats and adapters.

`session` and its `conversation` join the other modules:

- Requests: `prompt` builds the instructions and the tool list, using a strategy from `listing`.
  `translator` makes each tool provider-safe, with `names`, `schemas` and `grammars`.
- Calls: `calls` unwraps the model's call, and `stops` tells whether the reply was complete enough
  to run it. `turn` runs all the calls of one reply.
- Results: `results` prepares each result for the model, with `content`, `images` and
  `long_results`. `changes` announces what has become of the tools since the first request.
- `small_model` has all that differs for a weak model.
- Storage: `state` defines the snapshot from which a conversation resumes.
"""

from palette.session.calls import Call, ResolvedCall, tool_call_schema, unwrap
from palette.session.content import only_text, parts, text_or_blocks
from palette.session.conversation import Conversation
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
from palette.session.prompt import INVITATION
from palette.session.results import SearchWithTools, WithTools
from palette.session.schemas import Adaptation
from palette.session.session import Session, conversation_of, listing_for, session_with
from palette.session.state import State
from palette.session.stops import CUT_OFF, REFUSED, refusal_for
from palette.session.translator import Listed, Translator
from palette.session.turn import ApprovalNeeded, Approvals, distinct_ids, not_read_yet

__all__ = [
    "CUT_OFF",
    "INVITATION",
    "NO_IMAGES",
    "REFUSED",
    "TOOL_CALL",
    "Adaptation",
    "ApprovalNeeded",
    "Approvals",
    "Call",
    "ClientSearch",
    "Conversation",
    "Deferred",
    "DeferredSchema",
    "Fixed",
    "Growing",
    "ImageLimits",
    "Listed",
    "Listing",
    "ResolvedCall",
    "SearchWithTools",
    "Session",
    "State",
    "Translator",
    "WithTools",
    "conversation_of",
    "distinct_ids",
    "listing_for",
    "not_read_yet",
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
