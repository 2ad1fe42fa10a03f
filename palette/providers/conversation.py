"""What the providers' classes share: a session, and the turn that waits for approval."""

import asyncio
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from palette.files import problems
from palette.manager import TOOL_SEARCH, Palette
from palette.providers.replies import Json
from palette.runtime import Agent, Pending, ToolResult
from palette.session import Listing, ParsedRequest, Session, declined, resume_request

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
    id: str | None
    name: str
    arguments: Any
    refusal: ToolResult | None = None
    """Set for a call that must not run, as its reply was cut off."""


class _Turn(BaseModel):
    """An unfinished turn. Each call is known by a digest of its place, id, tool and arguments."""

    reply: str = ""
    results: dict[str, list[Json]] = {}
    asked: dict[str, Pending] = {}


class Conversation:
    """Runs the calls of each turn in a session, and remembers a turn that waits for approval."""

    def __init__(
        self,
        palette: Palette,
        agent: Agent | str,
        listing: Listing,
        state: Mapping[str, Any] | None,
        resume: Mapping[str, Any] | None,
        parse: Callable[[Mapping[str, Any]], ParsedRequest],
    ) -> None:
        if state is not None and resume is not None:
            raise ValueError("Pass state= or resume=, not both. state= is the smaller.")
        try:
            self._turn = _Turn.model_validate(
                state.get("turn", {}) if isinstance(state, Mapping) else {}
            )
        except ValidationError as error:
            raise ValueError(f"This state's turn is damaged: {problems(error)}.") from None
        if resume is None:
            self.session = Session(palette, agent, state=state, listing=listing)
            return
        try:
            request = parse(resume)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise ValueError(
                f"Cannot resume from this ({error!r}). Pass the arguments of the conversation's "
                "last request, as this class made them. What state() returned goes in state=."
            ) from error
        self.session = resume_request(palette, agent, listing, request)

    def state(self) -> Json:
        turn = self._turn.model_dump(exclude_defaults=True)
        return self.session.state() | ({"turn": turn} if turn else {})

    async def run(
        self,
        calls: Sequence[Call],
        render: Callable[[int, ToolResult], list[Json]],
        approvals: Approvals | None,
    ) -> list[Json]:
        """Run the calls of one turn, and return what `render(place, result)` gives for each."""
        answers = self._checked(approvals or {})
        names = [self.session.resolve(call.name, call.arguments)[0] for call in calls]
        keys = [_digest(at, call.id, call.name, call.arguments) for at, call in enumerate(calls)]
        reply = _digest(*keys)
        if self._turn.reply != reply and not answers:  # an earlier one was abandoned
            self._turn = _Turn(reply=reply)
        turn, pending = self._turn, dict[int, Pending]()

        async def run_one(at: int) -> None:
            call, key = calls[at], keys[at]
            shown = turn.asked.pop(key, None)  # at once, so that one yes never runs a call twice
            answer = answers.get(shown.id) if shown else None
            if call.refusal:
                result = call.refusal
            elif shown and answer is True:
                result = await self.session.call(call.name, call.arguments, shown.id, shown)
            elif answer is not None:
                result = declined(names[at], answer)
            else:
                id = shown.id if shown else call.id
                result = await self.session.call(call.name, call.arguments, id)
            if result.pending:
                turn.asked[key] = pending[at] = result.pending
            else:
                turn.results[key] = render(at, result)

        # Searches go first, so that a turn may call what it finds. The rest run side by side.
        open_calls = [at for at, key in enumerate(keys) if key not in turn.results]
        for at in open_calls:
            if names[at] == TOOL_SEARCH:
                await run_one(at)
        await asyncio.gather(*(run_one(at) for at in open_calls if names[at] != TOOL_SEARCH))
        if pending:
            raise ApprovalNeeded([pending[at] for at in sorted(pending)])
        self._turn = _Turn()
        return [item for key in keys for item in turn.results[key]]

    def _checked(self, approvals: Approvals) -> Approvals:
        if not isinstance(approvals, Mapping) or not all(
            isinstance(answer, bool | str) for answer in approvals.values()
        ):
            raise TypeError("approvals maps each call's id to True, or to the reason for a no.")
        if approvals and not self._turn.asked:
            raise ValueError(
                "No call waits for approval, so nothing was run. Pass state= as state() gave it "
                "after ApprovalNeeded, and answer each turn once."
            )
        return approvals


def _digest(*call: Any) -> str:
    return hashlib.sha256(json.dumps(call, sort_keys=True, default=str).encode()).hexdigest()[:32]
