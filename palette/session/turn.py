"""Runs the calls of one model reply (a turn), and pauses while any of them needs approval.

A provider needs the results of all the calls at once, but an approval may come much later and in
another process. So `TurnState` stores the results of the finished calls and the open approval
requests. When the host passes the same calls again, only the unfinished calls run.
"""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import Field

from palette.manager import TOOL_SEARCH
from palette.runtime import Pending, ToolResult
from palette.session.approvals import Ledger, declined
from palette.session.calls import Call, ResolvedCall, parse_arguments
from palette.session.content import only_text

if TYPE_CHECKING:
    from palette.session.session import Session

Json = dict[str, Any]
Approvals = Mapping[str, bool | str]
Render = Callable[[Call, ToolResult], list[Json]]


class ApprovalNeeded(Exception):
    """Some calls of a turn need approval. The calls that have finished will not run again.

    Store `state()` and the reply. Then, in any process, call `answer(reply, approvals=...)`.

    Attributes:
        pending: The calls that wait, each with `id`, `name`, `arguments` and `reason`.
    """

    def __init__(self, pending: list[Pending]) -> None:
        super().__init__(pending)
        self.pending = pending

    def __str__(self) -> str:
        calls = ", ".join(f"{call.name} ({call.id})" for call in self.pending)
        return f"Waiting for approval: {calls}. Call answer(reply, approvals={{id: True}})."


class TurnState(Ledger):
    """An unfinished turn, as it is stored. Some servers repeat ids, so a call's key is a digest.

    Attributes:
        reply: A digest of all the turn's calls.
        results: The rendered results of the calls that have ended.
    """

    reply: str = ""
    results: dict[str, list[Json]] = Field(default_factory=dict)


def as_text(call: Call, result: ToolResult) -> list[Json]:
    return [{"id": call.id, "text": only_text(result), "is_error": result.is_error}]


def state_for(calls: Sequence[Call], approvals: Approvals, stored: TurnState) -> TurnState:
    """Return `stored` if these calls continue that turn, or a new state if they start another."""
    is_valid = isinstance(approvals, Mapping) and all(
        isinstance(answer, bool | str) for answer in approvals.values()
    )
    if not is_valid:
        raise TypeError("approvals maps each call's id to True, or to the reason for refusing it.")
    if approvals and not (stored.asked or stored.results):
        raise ValueError(
            "No call waits for approval, so nothing was run. Pass state= as state() gave it "
            "after ApprovalNeeded, and answer each turn once."
        )
    reply = _digest(*_keys(calls, stored))
    return stored if approvals or reply == stored.reply else TurnState(reply=reply)


class Turn:
    """Runs the calls of a turn that have no result yet, and keeps `state` up to date."""

    def __init__(
        self, session: "Session", calls: Sequence[Call], state: TurnState, render: Render
    ) -> None:
        self._session, self._state, self._render = session, state, render
        keys = _keys(calls, state)
        self._calls = dict(zip(keys, calls, strict=True))
        self._ids = dict(zip(keys, distinct_ids(calls), strict=True))

    async def run(self, approvals: Approvals) -> list[Json]:
        """Return the rendered results in order. Raises ApprovalNeeded if a call needs approval."""
        state = self._state
        self._take_answers(approvals)
        # Searches go first, so that a turn may call what it finds.
        calls = self._resolve_open_calls()
        if searches := [key for key, call in calls.items() if call.name == TOOL_SEARCH]:
            for key in searches:
                await self._run_one(key, calls[key])
            calls = {k: call for k, call in self._resolve_open_calls().items() if k not in searches}
        is_blocked = False
        for batch in self._batches(calls):
            step = self._ask_ahead if is_blocked else self._run_one
            await asyncio.gather(*(step(key, calls[key]) for key in batch))
            is_blocked = is_blocked or any(map(state.is_waiting, batch))
        if waiting := [state.asked[key] for key in self._calls if state.is_waiting(key)]:
            raise ApprovalNeeded(waiting)
        return [item for key in self._calls for item in state.results[key]]

    def _take_answers(self, approvals: Approvals) -> None:
        for key in filter(self._state.is_waiting, self._calls):
            shown = self._state.asked[key]
            answer = approvals.get(shown.id)
            if answer is True:
                self._state.grant(key)
            elif answer is not None:
                self._record(key, declined(shown.name, answer))

    def _resolve_open_calls(self) -> dict[str, ResolvedCall]:
        resolved = {}
        for key, call in self._calls.items():
            if key not in self._state.results:
                # A call with an approval request already passed the finish-reason check.
                refusal = None if key in self._state.asked else call.refusal
                sent = call._replace(id=self._ids[key], refusal=refusal)
                resolved[key] = self._session.resolve_call(sent)
        return resolved

    def _batches(self, calls: dict[str, ResolvedCall]) -> list[list[str]]:
        """Group the calls that may run concurrently. A call that makes changes runs alone."""
        batches: list[list[str]] = [[]]
        for key, call in calls.items():
            tool = self._session.tool_of(call)
            if tool and tool.makes_changes:
                batches += [[key], []]
            else:
                batches[-1].append(key)
        return batches

    async def _run_one(self, key: str, call: ResolvedCall) -> None:
        # A call with an unanswered request keeps waiting, even if the guards would now allow it.
        if not self._state.is_waiting(key):
            self._record(key, await self._state.start(key, partial(self._session.run, call)))

    async def _ask_ahead(self, key: str, call: ResolvedCall) -> None:
        """Ask the guards about a blocked call now, so that one pause covers all the approvals."""
        if key in self._state.asked:
            return
        if pending := await self._session.ask_guards(call):
            self._state.ask(key, pending)

    def _record(self, key: str, result: ToolResult) -> None:
        if not result.pending:
            self._state.results[key] = self._render(self._calls[key], result)
        self._state.settle(key, result)


def _keys(calls: Sequence[Call], stored: TurnState) -> list[str]:
    """Return a digest of each call's position, id, tool and arguments."""

    def key(position: int, call: Call) -> str:
        # Arguments are parsed so that whitespace does not matter. State version 2 digested them
        # unparsed, so keep that key if the stored turn uses it.
        unparsed = _digest(position, call.id, call.name, call.arguments)
        if unparsed not in stored.results and unparsed not in stored.asked:
            with suppress(ValueError):
                return _digest(position, call.id, call.name, parse_arguments(call.arguments))
        return unparsed

    return [key(position, call) for position, call in enumerate(calls)]


def distinct_ids(calls: Sequence[Call]) -> list[str]:
    """Return a unique, reproducible id for each call. Some servers repeat ids, or send none."""
    uses, ids = Counter(call.id for call in calls), dict[str, None]()
    for position, call in enumerate(calls):
        id = call.id or f"call_{_digest(position, call.name, call.arguments)[:16]}"
        # `uses` counts the call's own id once, which is no collision.
        while id in ids or uses[id] > (1 if id == call.id else 0):
            id = f"{id}_{position}"
        ids[id] = None
    return [*ids]


def _digest(*call: Any) -> str:
    return hashlib.sha256(json.dumps(call, sort_keys=True, default=str).encode()).hexdigest()[:32]
