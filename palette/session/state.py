"""The versioned snapshot of a session. It holds names alone, never definitions or prose."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from palette.files import problems

VERSION = 2
"""Version 1 had no snapshot. `legacy.py` reads what it stored instead."""


class State(BaseModel):
    version: Literal[2]
    unlocked: list[str]
    unlocked_at_start: list[str] | None = None
    """The first request is made again from these. None means the agent's present unlocks."""
    order: list[str] = []
    """The names in a growing list."""


def read_state(stored: object) -> State:
    """Check a stored state. Raises ValueError if it is damaged or of an unknown version."""
    if not isinstance(stored, Mapping) or "version" not in stored:
        raise ValueError(
            "`state` must be the dict that state() returned. Decode it first if it is JSON text."
        )
    if stored["version"] != VERSION:
        raise ValueError(
            f"This state has version {stored['version']!r:.40}, and this release of palette reads "
            f"version {VERSION}. Upgrade palette to the release that wrote it."
        )
    try:
        return State.model_validate(stored)
    except ValidationError as error:
        raise ValueError(f"This state is damaged: {problems(error)}. Store it unchanged.") from None


def write_state(unlocked: list[str], **more: Any) -> dict[str, Any]:
    return State(version=2, unlocked=unlocked, **more).model_dump(exclude_defaults=True)
