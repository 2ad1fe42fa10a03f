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
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field, model_validator

from palette.manager import TOOL_SEARCH, Palette
from palette.runtime import Attempt, Ledger, OpenCall, Pending, Resumed, ToolResult, read_open_calls
from palette.session.calls import Call, ResolvedCall, parse_arguments
from palette.session.content import only_text

if TYPE_CHECKING:
    from palette.session.conversation import Conversation

Json = dict[str, Any]
Approvals = Mapping[str, bool | str]
Render = Callable[[Call, ToolResult], list[Json]]

_AFTER_INTERRUPTION = ToolResult.error(
    "failed", "It did not run, as an earlier call was interrupted. Call it again if still needed."
)


class ApprovalNeeded(Exception):
    """Some calls of a turn need approval. The calls that have finished will not run again.

    Store `state()` and the reply. Then call `answer(reply, approvals=...)`. A handler that runs a
    sub-agent raises `Pause` in its place.

    Attributes:
        pending: The calls that wait, each with `id`, `name`, `arguments` and `reason`.
    """

    def __init__(self, pending: list[Pending]) -> None:
        super().__init__(pending)
        self.pending = pending

    def __str__(self) -> str:
        calls = ", ".join(f"{call.name} ({call.id})" for call in self.pending)
        return (
            f"Waiting for approval: {calls}. Call answer(reply, approvals={{id: True}}). In a "
            "tool's handler, raise Pause(error.pending, value) to pass it up."
        )


class TurnState(BaseModel):
    """An unfinished turn, as it is stored. Some servers repeat ids, so a call's key is a digest.

    Attributes:
        reply: A digest of all the turn's calls.
        results: The rendered results of the calls that have ended.
        calls: The ledger of the calls that have not.
        cut_texts: The whole texts of the results that were cut, by the id that their notes give.
            The model has yet to read those notes.
    """

    reply: str = ""
    results: dict[str, list[Json]] = Field(default_factory=dict)
    calls: dict[str, OpenCall] = Field(default_factory=dict)
    cut_texts: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, stored: Any) -> Any:
        is_mapping = isinstance(stored, Mapping)
        return {**stored, "calls": read_open_calls(stored)} if is_mapping else stored


def not_read_yet(name: str) -> str:
    return (
        f"{name!r} makes changes, so it did not run beside the search. "
        "Read its definition, and call it again."
    )


def as_text(call: Call, result: ToolResult) -> list[Json]:
    return [{"id": call.id, "text": only_text(result), "is_error": result.is_error}]


def state_for(calls: Sequence[Call], approvals: Approvals, stored: TurnState) -> TurnState:
    """Return `stored` if these calls continue that turn, or a new state if they start another."""
    is_valid = isinstance(approvals, Mapping) and all(
        isinstance(answer, bool | str) for answer in approvals.values()
    )
    if not is_valid:
        raise TypeError("approvals maps each call's id to True, or to the reason for refusing it.")
    if approvals and not (stored.calls or stored.results):
        raise ValueError(
            "No call waits for approval, so nothing was run. Pass state= as state() gave it "
            "after ApprovalNeeded, and answer each turn once."
        )
    reply = _digest(*_keys(calls, stored))
    return stored if approvals or reply == stored.reply else TurnState(reply=reply)


class Turn:
    """Runs the calls of a turn that have no result yet, and keeps `state` up to date."""

    def __init__(
        self,
        conversation: "Conversation",
        palette: Palette,
        calls: Sequence[Call],
        state: TurnState,
        ledger: Ledger,
        render: Render,
    ) -> None:
        self._conversation, self._state, self._ledger, self._render = (
            conversation,
            state,
            ledger,
            render,
        )
        self._palette = palette
        keys = _keys(calls, state)
        self._calls = dict(zip(keys, calls, strict=True))
        self._ids = dict(zip(keys, distinct_ids(calls), strict=True))

    async def run(self, approvals: Approvals) -> list[Json]:
        """Return the rendered results in order. Raises ApprovalNeeded if a call needs approval."""
        self._ledger.answer(self._calls, approvals)
        # Searches go first, so that a turn may call what it finds.
        calls = self._resolve_open_calls()
        if searches := [key for key, call in calls.items() if call.name == TOOL_SEARCH]:
            known = self._palette.unlocked(self._conversation.agent)
            for key in searches:
                await self._run_one(key, calls[key])
            self._hold_unread_changes(known)
            calls = {k: call for k, call in self._resolve_open_calls().items() if k not in searches}
        step = self._run_one
        for batch in self._batches(calls):
            was_interrupted = any(self._ledger.calls.get(key, OpenCall()).started for key in batch)
            await asyncio.gather(*(step(key, calls[key]) for key in batch))
            if any(map(self._ledger.waiting, batch)):
                step = self._ask_ahead
            elif was_interrupted and step == self._run_one:
                step = self._run_unless_change
        if waiting := [each for key in self._calls for each in self._ledger.waiting(key)]:
            raise ApprovalNeeded(waiting)
        return [item for key in self._calls for item in self._state.results[key]]

    def _resolve_open_calls(self) -> dict[str, ResolvedCall]:
        resolved = {}
        for key, call in self._calls.items():
            if key not in self._state.results:
                # An open call has already passed the finish-reason check.
                refusal = None if key in self._ledger.calls else call.refusal
                sent = call._replace(id=self._ids[key], refusal=refusal)
                resolved[key] = self._conversation.resolve_call(sent)
        return resolved

    def _hold_unread_changes(self, known: list[str]) -> None:
        """Stop the calls that make changes with a tool that this turn's searches have loaded."""
        new = {*self._palette.unlocked(self._conversation.agent)}.difference(known)
        for key, call in self._resolve_open_calls().items():
            tool = self._conversation.tool_of(call)
            if tool and tool.makes_changes and tool.name in new and key not in self._ledger.calls:
                self._record(key, ToolResult.error("invalid_arguments", not_read_yet(tool.name)))

    def _batches(self, calls: dict[str, ResolvedCall]) -> list[list[str]]:
        """Group the calls that may run concurrently. A call that makes changes runs alone."""
        batches: list[list[str]] = [[]]
        for key, call in calls.items():
            tool = self._conversation.tool_of(call)
            if tool and tool.makes_changes:
                batches += [[key], []]
            else:
                batches[-1].append(key)
        return batches

    async def _run_one(self, key: str, call: ResolvedCall) -> None:
        # A call with an unanswered request keeps waiting, even if the guards would now allow it.
        if self._ledger.waiting(key) or key in self._state.results:
            return

        async def execute(approved: Pending | bool, resumed: Resumed | None) -> ToolResult:
            return await self._conversation.run(call, approved, resumed=resumed)

        tool = self._conversation.tool_of(call)
        is_repeatable = tool is None or tool.is_read_only
        attempt = Attempt(self._ids[key], call.name, call.arguments, execute, is_repeatable)
        self._record(key, await self._ledger.run(key, attempt))

    async def _run_unless_change(self, key: str, call: ResolvedCall) -> None:
        """After an interruption, make no change that nobody approved: the user may have stopped."""
        tool = self._conversation.tool_of(call)
        if tool and tool.makes_changes and key not in self._ledger.calls:
            self._record(key, _AFTER_INTERRUPTION)
        else:
            await self._run_one(key, call)

    async def _ask_ahead(self, key: str, call: ResolvedCall) -> None:
        """Ask the guards about a blocked call now, so that one pause covers all the approvals."""
        if self._ledger.is_refused(key):
            self._record(key, await self._ledger.decline(key))
        elif key not in self._ledger.calls and (
            pending := await self._conversation.ask_guards(call)
        ):
            self._ledger.ask(key, pending)

    def _record(self, key: str, result: ToolResult) -> None:
        if not result.pending:
            self._state.results[key] = self._render(self._calls[key], result)


def _keys(calls: Sequence[Call], stored: TurnState) -> list[str]:
    """Return a digest of each call's position, id, tool and arguments."""

    def key(position: int, call: Call) -> str:
        # Arguments are parsed so that whitespace does not matter. State version 2 digested them
        # unparsed, so keep that key if the stored turn uses it.
        unparsed = _digest(position, call.id, call.name, call.arguments)
        if unparsed not in stored.results and unparsed not in stored.calls:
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
