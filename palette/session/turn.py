"""One turn of the model: its calls, their order, and the wait for their approval."""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel

from palette.manager import TOOL_SEARCH
from palette.runtime import Pending, ToolResult
from palette.session.content import only_text
from palette.session.dispatch import parse_arguments
from palette.session.text import declined

if TYPE_CHECKING:
    from palette.session.session import Session

Json = dict[str, Any]
Approvals = Mapping[str, bool | str]


class ApprovalNeeded(Exception):
    """Some calls of a turn wait for approval. The others have run, and will not run again.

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


class Call(NamedTuple):
    """A call as the model made it."""

    id: str | None
    name: str
    arguments: Any
    refusal: ToolResult | None = None
    """The result of a call that must not run, as its reply was cut off."""


Render = Callable[[Call, ToolResult], list[Json]]


def as_text(call: Call, result: ToolResult) -> list[Json]:
    return [{"id": call.id, "text": only_text(result), "is_error": result.is_error}]


class Turn(BaseModel):
    """A turn so far. Each call is known by a digest of its place, id, tool and arguments."""

    reply: str = ""
    results: dict[str, list[Json]] = {}
    asked: dict[str, Pending] = {}

    async def run(
        self, session: "Session", calls: Sequence[Call], approvals: Approvals, render: Render
    ) -> list[Json]:
        """Run the calls that have no result yet. Raises ApprovalNeeded while any waits."""
        self._check(approvals)
        keys = [self._key(at, call) for at, call in enumerate(calls)]
        ids = dict(zip(keys, _distinct_ids(calls), strict=True))
        if self.reply != _digest(*keys) and not approvals:  # an earlier one was abandoned
            self._begin(_digest(*keys))
        results, asked = self.results, self.asked
        open_calls = {
            key: call for key, call in zip(keys, calls, strict=True) if key not in results
        }
        names = {
            key: session.real_name(call.name, call.arguments) for key, call in open_calls.items()
        }

        async def run_one(key: str) -> None:
            call, shown = open_calls[key], asked.get(key)
            answer = approvals.get(shown.id) if shown else None
            if shown and answer is None:
                return  # it waits on, whatever the guards would say by now
            if shown and answer is True:
                result = await session.call(call.name, call.arguments, shown.id, shown)
            elif shown:
                result = declined(names[key], answer)
            else:
                result = call.refusal or await session.call(call.name, call.arguments, ids[key])
            if result.pending:
                asked[key] = result.pending
            else:
                asked.pop(key, None)
                results[key] = render(call, result)

        # Searches go first, so that a turn may call what it finds. The rest run side by side.
        searches = [key for key in open_calls if names[key] == TOOL_SEARCH]
        for key in searches:
            await run_one(key)
        await asyncio.gather(*(run_one(key) for key in open_calls if key not in searches))
        if waiting := [asked[key] for key in keys if key not in results]:
            raise ApprovalNeeded(waiting)
        self._begin("")
        return [item for key in keys for item in results[key]]

    def _key(self, at: int, call: Call) -> str:
        as_spelt = _digest(at, call.id, call.name, call.arguments)  # format 2 stored these
        if as_spelt not in self.results and as_spelt not in self.asked:
            with suppress(ValueError):
                return _digest(at, call.id, call.name, parse_arguments(call.arguments))
        return as_spelt

    def _begin(self, reply: str) -> None:
        self.reply, self.results, self.asked = reply, {}, {}

    def _check(self, approvals: Approvals) -> None:
        if not isinstance(approvals, Mapping) or not all(
            isinstance(answer, bool | str) for answer in approvals.values()
        ):
            raise TypeError("approvals maps each call's id to True, or to the reason for a no.")
        if approvals and not self.asked:
            raise ValueError(
                "No call waits for approval, so nothing was run. Pass state= as state() gave it "
                "after ApprovalNeeded, and answer each turn once."
            )


def _distinct_ids(calls: Sequence[Call]) -> list[str | None]:
    """Some servers give all calls one id, but each must get its own answer."""
    seen = Counter(call.id for call in calls)
    return [f"{c.id}_{at}" if c.id and seen[c.id] > 1 else c.id for at, c in enumerate(calls)]


def _digest(*call: Any) -> str:
    return hashlib.sha256(json.dumps(call, sort_keys=True, default=str).encode()).hexdigest()[:32]
