"""The ledger's entries, in the form in which they are stored."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, Field, TypeAdapter

from palette.runtime.approvals.pending import Pending, redacted
from palette.runtime.approvals.stored import upgraded_ledger
from palette.runtime.errors import DamagedStateError


class Request(BaseModel):
    """A request and its answer.

    Attributes:
        answer: None until there is one. Only True approves.
        lost_answers: How many earlier answers the host's store has failed to record.
    """

    pending: Pending
    answer: bool | str | None = None
    lost_answers: int = 0


class PausedCall(BaseModel):
    """A call whose handler has raised `Pause`.

    Attributes:
        requests: What the handler has passed up. Their tokens are the ledger's own, and the first
            is spent when the handler resumes.
        keys: The key under which the handler expects each request's answer.
    """

    name: str
    arguments: dict[str, Any]
    value: Any = None
    requests: list[Request] = Field(min_length=1)
    keys: list[str]

    @property
    def first(self) -> Request:
        return self.requests[0]


class OpenCall(BaseModel):
    """A call that has no result yet.

    Attributes:
        request: The guards' request for the call itself.
        started: Whether the call is running or was interrupted, and so must not start again.
    """

    request: Request | None = None
    pause: PausedCall | None = None
    started: bool = False

    @property
    def requests(self) -> list[Request]:
        passed_up = self.pause.requests if self.pause else ()
        return [*filter(None, [self.request]), *passed_up]

    @property
    def waiting(self) -> list[Pending]:
        return [each.pending for each in self.requests if each.answer is None]

    def redacted(self) -> Self:
        """Return a copy that does not repeat the arguments of the call's own request."""
        if self.request is None:
            return self
        request = self.request.model_copy(update={"pending": redacted(self.request.pending)})
        return self.model_copy(update={"request": request})


_OPEN_CALLS = TypeAdapter(dict[str, OpenCall])


def read_open_calls(stored: Mapping[str, Any]) -> dict[str, OpenCall]:
    """Return the `calls` of a turn or a record of any release. Raises ValueError if damaged."""
    try:
        calls = upgraded_ledger(stored) if "asked" in stored else stored.get("calls", {})
    except (AttributeError, KeyError, TypeError):
        raise DamagedStateError("its approval requests cannot be read") from None
    return _OPEN_CALLS.validate_python(calls)
