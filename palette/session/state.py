"""The versioned snapshot of a session.

It holds tool names but no definitions. It holds the text of calls and results only while a turn
waits for approval.

Each version adds keys to the one before, and version 5 replaced the ledger in `turn`. Version 1 had
no snapshot: a framework's record held `unlocked` alone, and a provider's conversation was its
request.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from palette.files import problems
from palette.manager import Contents
from palette.runtime import DamagedStateError
from palette.session.turn import TurnState

VERSION = 5


class State(BaseModel):
    unlocked: list[str]
    unlocked_at_start: list[str] | None = None
    """The unlocks from which to rebuild the first request. None means the current unlocks."""
    last_used: list[str] = []
    """The unlocks, least recently used first. Empty if that is the order of `unlocked`."""
    order: list[str] = []
    """The names in the latest request's tool list, if the list grows."""
    cut: list[str] = []
    """The ids of the latest calls whose results were cut. If any, the agent has `tool_result`."""
    cut_count: int = 0
    read: dict[str, str] = {}
    """A digest of the definition that the model got of each unlocked tool."""
    introduced_by: dict[str, str] = {}
    """For each server, the tool with which the model got its instructions."""
    catalog: Contents | None = None
    """What the system prompt says of the hidden tools. None means today's catalog."""
    announced: str = ""
    """A digest of the catalog as the announcements have amended it, if they have."""
    request_ids: list[str] = []
    """The ids of the conversation's approval requests so far."""
    turn: TurnState = Field(default_factory=TurnState)

    def dump(self) -> dict[str, Any]:
        stored = self.model_dump(mode="json", exclude_defaults=True, exclude={"turn"})
        turn = self.turn.model_dump(exclude_defaults=True)
        return {"version": VERSION, **stored, **({"turn": turn} if turn else {})}


def read_state(stored: object) -> State:
    """Parse a stored state. Raises ValueError if it is damaged or of an unknown version."""
    if not isinstance(stored, Mapping) or "version" not in stored:
        raise DamagedStateError(
            "`state` must be the dict that state() returned. Decode it first if it is JSON text. "
            "For a new conversation, pass None."
        )
    if stored["version"] not in range(1, VERSION + 1):
        raise ValueError(
            f"This state has version {stored['version']!r:.40}, and this release of palette reads "
            f"up to version {VERSION}. Upgrade palette to the release that wrote it."
        )
    try:
        return State.model_validate(stored)
    except ValidationError as error:
        raise DamagedStateError(
            f"This state is damaged: {problems(error)}. Store it unchanged."
        ) from None
