"""One run's ledger of approvals, in the terms of a framework.

A pause for approval ends the run, and most frameworks later resume with a bare True for the call's
id. So the run's record stores the request, and the answer is valid only for that request. A call
that passes several requests up is asked about one at a time.

Some frameworks cannot pause a call that has started, or pause one twice. There the call ends with
a provisional result, and the adapter answers the next request in the model's place, with a *repeat*
of the call under a new id. The model never sees repeats: it gets the last one's result.
"""

import re
from collections.abc import Mapping
from secrets import token_hex
from typing import Any, NamedTuple

from palette import Agent, Pending, ToolResult
from palette.runtime import (
    Attempt,
    Ledger,
    OpenCall,
    Request,
    UsedAlready,
    edited,
    read_open_calls,
    token_of,
)

_REPEAT_PREFIX = re.compile(r"\Apalette-[0-9a-f]{8}-")


class Repeat(NamedTuple):
    """A call for the adapter to make in the model's place."""

    id: str
    name: str
    arguments: dict[str, Any]


class RunApprovals:
    """The requests of one run, and their answers. Each method takes a call's id, or a repeat's.

    Attributes:
        stores_requests: Whether the run resumes a record of release 0.3 or later. Earlier ones did
            not store what a person was shown.
    """

    def __init__(
        self, agent: Agent, pauses: tuple[type[Exception], ...], record: Mapping[str, Any]
    ) -> None:
        self.stores_requests = record.get("version", 1) >= 3
        used_ids = dict.fromkeys(record.get("request_ids", ()))
        self._ledger = Ledger(agent, read_open_calls(record), used_ids, pauses)

    def waiting(self, id: str) -> list[Pending]:
        """Return the call's unanswered requests. A record keeps no arguments of a guard's."""
        return self._ledger.waiting(self.original_id(id))

    def has_request(self, id: str) -> bool:
        """Tell whether the call has a request, answered or not."""
        return bool(self._ledger.calls.get(self.original_id(id), OpenCall()).requests)

    def open_tools(self) -> list[str]:
        """Return the tools of the calls that have requests, answered or not."""
        requests = [call.requests[0] for call in self._ledger.calls.values() if call.requests]
        return [token_of(each.pending).tool for each in requests]

    def label(self, id: str) -> str:
        """Return a name for the call's first unanswered request, which no other request has.

        A request that waits again has a new name, so that the framework does not replay its answer.
        """
        requests = self._ledger.calls[self.original_id(id)].requests
        request = next(each for each in requests if each.answer is None)
        token = token_of(request.pending)
        return (token.label or token.key) + "-again" * request.lost_answers

    def check_honoured(self) -> None:
        """Raise now what `answer` would, for a framework that hides errors in calls."""
        self._ledger.check_honoured()

    def ask(self, id: str, pending: Pending) -> Pending:
        """Record the guards' request for a call, and return it as it is to be shown."""
        return self._ledger.ask(self.original_id(id), pending)

    def edit(self, id: str, arguments: dict[str, Any]) -> None:
        """Make the guards' request cover the arguments that a reviewer has given the call."""
        call = self._ledger.calls.get(self.original_id(id))
        if call and call.request and not call.started:
            call.request = Request(pending=edited(call.request.pending, arguments))

    def answer(self, id: str, answer: bool | str) -> bool:
        """Answer the call's first unanswered request, and return whether it has one.

        Only True approves. Run the call afterwards in either case, to get its result.

        Raises:
            ValueError: Another runtime made the request, and there is no `spend_approval`.
        """
        if waiting := self.waiting(id):
            self._ledger.answer([self.original_id(id)], {waiting[0].token: answer})
        return bool(waiting)

    async def refuse(self, id: str, reason: str | None) -> ToolResult | None:
        """Take a refusal with which the framework itself will answer the call.

        Returns:
            A result that the model must get instead, if the request was answered before.
        """
        key = self.original_id(id)
        if not (self.answer(id, reason or False) and self._ledger.is_refused(key)):
            return None
        result = await self._ledger.decline(key)
        return result if isinstance(result, UsedAlready) else None

    async def run(self, attempt: Attempt) -> ToolResult:
        """Take a call as far as its answers allow. `Run` uses this."""
        id = self.original_id(attempt.id)
        pause = self._ledger.calls.get(id, OpenCall()).pause
        if pause and (pause.name, pause.arguments) != (attempt.name, attempt.arguments):
            self.close(id)  # the pause was abandoned, and the model has used its id again
        return await self._ledger.run(id, attempt._replace(id=id))

    def interrupt(self, id: str) -> None:
        """Record that a call was cancelled, so that it does not start again."""
        self._ledger.calls.setdefault(self.original_id(id), OpenCall()).started = True

    def close(self, id: str) -> None:
        """Forget a call."""
        self._ledger.calls.pop(self.original_id(id), None)

    def paused(self, id: str) -> bool:
        """Tell whether the call's handler has raised `Pause`."""
        return self._ledger.calls.get(self.original_id(id), OpenCall()).pause is not None

    def stored(self, id: str) -> dict[str, Any]:
        """Return a call's state as JSON, for a framework that stores no record when it pauses."""
        call = self._ledger.calls.get(self.original_id(id), OpenCall())
        return call.model_dump(exclude_defaults=True)

    def restore(self, id: str, stored: Mapping[str, Any]) -> None:
        """Take what `stored` returned."""
        self._ledger.calls[id] = OpenCall.model_validate(stored)

    def repeats(self) -> list[Repeat]:
        """Return a new repeat of each call whose handler has raised `Pause`."""
        return [
            Repeat(self.new_id(id), call.pause.name, call.pause.arguments)
            for id, call in self._ledger.calls.items()
            if call.pause and not call.started
        ]

    def new_id(self, id: str) -> str:
        """Return another id for a call, so that an answer under the old one cannot reach it."""
        return f"palette-{token_hex(4)}-{self.original_id(id)}"

    @staticmethod
    def original_id(id: str) -> str:
        """Return the id of the call that a repeat repeats. Any other id is returned as it is."""
        return _REPEAT_PREFIX.sub("", id)

    def end_turn(self, is_first_request: bool) -> None:
        """Forget the turn's calls, because the model's next reply may reuse an id.

        A framework may go on while a call still waits. So a run's first request keeps the guards'
        requests, and every request keeps the work of a paused handler.
        """
        for id, call in [*self._ledger.calls.items()]:
            is_kept = (call.request and is_first_request) or (call.pause and not call.started)
            if not is_kept:
                del self._ledger.calls[id]

    def dump(self) -> dict[str, Any]:
        """Return what the run's record stores."""
        # Arguments that a host redacts in its history must leave no copy in the record.
        calls = {
            id: call.redacted().model_dump(exclude_defaults=True)
            for id, call in self._ledger.calls.items()
            if call != OpenCall()
        }
        stored = {"calls": calls, "request_ids": [*self._ledger.used_ids]}
        return {key: value for key, value in stored.items() if value}
