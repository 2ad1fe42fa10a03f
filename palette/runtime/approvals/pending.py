"""`Pending`, the request for an approval, and the copies of it that the library makes."""

from collections.abc import MutableMapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from palette.runtime.approvals.stored import upgraded_request
from palette.runtime.approvals.token import Token, decoded, digest
from palette.runtime.encoding import Text
from palette.runtime.errors import DamagedStateError

UsedIds = MutableMapping[str, None]
"""The ids of a conversation's requests, as an ordered set."""


class Pending(BaseModel):
    """An approval request. Store it whole, and pass it as `approved=` to approve the call.

    Attributes:
        id: The call's id. If the conversation has had a request with that id, a suffix follows.
        name: The tool's registered name, even if the model went through `tool_call`.
        arguments: The validated arguments.
        reason: The reasons of all the guards' `Ask`s, joined into one text.
        token: An opaque value that binds the request to its call, question and tenant. Without it,
            the request approves nothing.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: str
    name: str
    arguments: dict[str, Any]
    reason: Text
    token: str = Field(default="", repr=False)

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, fields: Any) -> Any:
        return upgraded_request(fields) if isinstance(fields, dict) else fields


def token_of(pending: Pending) -> Token:
    """Return the token of a request that the library has stored itself."""
    token = decoded(pending.token)
    if token is None:
        raise DamagedStateError(
            f"The stored request for {pending.name!r} is damaged. Store it unchanged."
        )
    return token


def rebound(pending: Pending, **changes: Any) -> Pending:
    """Return a copy with some fields of its token changed."""
    token = token_of(pending).model_copy(update=changes)
    return pending.model_copy(update={"token": token.encoded()})


def edited(pending: Pending, arguments: dict[str, Any]) -> Pending:
    """Return the request with the arguments that a reviewer has put in place of the model's."""
    return rebound(pending, arguments=digest(arguments)).model_copy(update={"arguments": arguments})


def redacted(pending: Pending) -> Pending:
    """Return a copy that approves the same call, but shows neither arguments nor reason."""
    return pending.model_copy(update={"arguments": {}, "reason": ""})


def with_unused_id(pending: Pending, used: UsedIds) -> Pending:
    """Return the request under an id that is not in `used`, and add that id.

    Some servers call every call `call_0`, and a guard may ask again about one call. With the same
    id, a repeated answer to the earlier request would answer this one.
    """
    if pending.id in used:
        pending = pending.model_copy(update={"id": pending.id + _suffix(token_of(pending))})
    used[pending.id] = None
    return pending


def is_unaltered(pending: Pending, token: Token) -> bool:
    """Tell whether a request still shows what its token is bound to."""
    has_same_id = pending.id in (token.call_id, token.call_id + _suffix(token))
    has_same_text = pending == redacted(pending) or (
        digest(pending.arguments) == token.arguments and digest(pending.reason) in token.questions
    )
    return has_same_id and pending.name == token.tool and has_same_text


def _suffix(token: Token) -> str:
    return f"-{token.key[:8]}"
