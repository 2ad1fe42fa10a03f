"""Takes each call of a turn from its approval request to its result.

A call goes through these steps, and the ledger can be stored at any of them:

    new ──▶ started ──▶ result
     ▲         │ a guard asks, or the handler raises `Pause`
     │         ▼
    answered ◀─ waiting

A call is marked as started before it runs. If it is interrupted, the mark stays: the outcome is
unknown, so the call never runs again. A refused call gets its result without starting.
"""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple

from palette.runtime.agents import Agent
from palette.runtime.approvals.open_calls import OpenCall, PausedCall, Request
from palette.runtime.approvals.pauses import Pause, Resumed
from palette.runtime.approvals.pending import Pending, UsedIds, rebound, token_of, with_unused_id
from palette.runtime.approvals.validity import (
    bound_token,
    issued_elsewhere,
    needs_approval,
    tenant_mismatch,
    used_already,
)
from palette.runtime.errors import WrongTenantError
from palette.runtime.result import ToolResult
from palette.runtime.tenants import tenant_of

logger = logging.getLogger("palette")

Execute = Callable[[Pending | bool, Resumed | None], Awaitable[ToolResult]]
"""Runs a call. Its arguments are passed to the runtime as `approved=` and `resumed=`."""


class Attempt(NamedTuple):
    """A call that the ledger is asked to run.

    Attributes:
        is_repeatable: Whether the call may start again after an interruption, if it needed no
            approval.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    execute: Execute
    is_repeatable: bool


class Ledger:
    """The open calls of one turn. Its owner picks a key for each call, and stores both mappings.

    Args:
        agent: The agent that makes the calls.
        calls: The open calls, which the ledger keeps up to date.
        used_ids: The ids of the conversation's requests so far, likewise.
        pauses: The exceptions by which a framework pauses a tool, to call it again later.
    """

    def __init__(
        self,
        agent: Agent,
        calls: dict[str, OpenCall],
        used_ids: UsedIds,
        pauses: tuple[type[Exception], ...] = (),
    ) -> None:
        self._agent, self._runtime = agent, agent._agents._runtime
        self._keys, self._pauses = self._runtime._approval_keys, pauses
        self.calls, self.used_ids = calls, used_ids
        for call in calls.values():  # before version 5, a state did not list them
            used_ids.update(dict.fromkeys(each.pending.id for each in call.requests))

    def waiting(self, key: str) -> list[Pending]:
        """Return the call's unanswered requests."""
        return self.calls[key].waiting if key in self.calls else []

    def is_refused(self, key: str) -> bool:
        """Tell whether the guards' request for the call itself has been refused."""
        request = self.calls[key].request if key in self.calls else None
        return request is not None and request.answer not in (None, True)

    def check_tenant(self) -> None:
        """Raise ValueError if a request was made under another tenant than the agent's."""
        for call in self.calls.values():
            self._check_tenant(call.requests)

    def check_honoured(self) -> None:
        """Raise ValueError if this runtime could not honour the answer to a request."""
        for call in self.calls.values():
            self._check_honoured(() if call.started else call.requests)

    def ask(self, key: str, pending: Pending) -> Pending:
        """Record the guards' request for a call, and return it as it is to be shown."""
        call = self.calls.setdefault(key, OpenCall())
        earlier = call.request
        # If the guards repeat an unanswered question, the person will answer the first request.
        if earlier and earlier.answer is None and _is_same_question(earlier.pending, pending):
            kept = {"id": earlier.pending.id, "token": earlier.pending.token}
            pending = pending.model_copy(update=kept)
        else:
            pending = with_unused_id(pending, self.used_ids)
        call.request = Request(pending=pending)
        return pending

    def answer(self, keys: Iterable[str], answers: Mapping[str, bool | str]) -> None:
        """Record the answers to these calls' requests, given by each request's id or token.

        Raises:
            ValueError: This runtime cannot honour one of the answers. Then none is recorded.
        """
        calls = [self.calls[key] for key in keys if key in self.calls]
        answered = [
            (request, answers.get(request.pending.token, answers.get(request.pending.id)))
            for call in calls
            for request in call.requests
            if request.answer is None
        ]
        new = [(request, answer) for request, answer in answered if answer is not None]
        self._check_honoured(request for request, _ in new)
        for call in calls:
            self._check_honoured(_unspent(call))
        for request, answer in new:
            request.answer = answer

    async def run(self, key: str, attempt: Attempt) -> ToolResult:
        """Take a call as far as its answers allow. The result is `pending` if it has to wait.

        Raises:
            ValueError: This runtime cannot honour an answer, or the call was paused under another
                tenant.
        """
        call = self.calls.setdefault(key, OpenCall())
        if call.started:
            del self.calls[key]
            return _outcome_unknown(attempt.name)
        self._check_honoured(_unspent(call))
        if self.is_refused(key):
            return await self.decline(key)
        if call.pause and call.waiting:
            return needs_approval(call.waiting[0])
        approval = call.request.pending if call.request and call.request.answer else None
        if call.pause:
            self._check_tenant([call.pause.first])
        call.started = bool(approval or call.pause) or not attempt.is_repeatable
        if call.pause and (obstacle := await self._spend(key, call.pause.first)):
            return obstacle
        resumed = _resumed(call.pause) if call.pause else None
        result = await attempt.execute(approval or False, resumed)
        return self._settle(key, call, attempt, result)

    async def decline(self, key: str) -> ToolResult:
        """Spend the refused request of a call, and return the call's result."""
        request = self.calls[key].request
        assert request
        obstacle = await self._spend(key, request)
        if obstacle is None:
            self.calls.pop(key, None)
        return obstacle or declined(request.pending.name, request.answer)

    async def _spend(self, key: str, request: Request) -> ToolResult | None:
        """Spend a request. If that fails, return the result that its call gets."""
        call, token = self.calls[key], token_of(request.pending)
        try:
            if await self._keys.spend(self._keys.latest(token.key)):
                return None
        except Exception:
            logger.exception("The answer on %r could not be recorded, so it waits on", token.tool)
            request.answer, call.started = None, False
            request.lost_answers += 1
            return needs_approval(request.pending)
        self.calls.pop(key, None)
        return used_already(token.tool)

    def _settle(self, key: str, call: OpenCall, attempt: Attempt, result: ToolResult) -> ToolResult:
        """Close a call that has its result, or else prepare it to start again."""
        is_suspended = isinstance(result.exception, self._pauses)
        if not (isinstance(result.exception, Pause) or result.pending or is_suspended):
            self.calls.pop(key, None)
            return result
        self.calls[key], call.started = call, False
        approved = call.request if call.request and call.request.answer else None
        if isinstance(result.exception, Pause):
            call.pause = self._paused(attempt, result.exception)
            call.request = approved and self._reissued(approved)
            return needs_approval(call.waiting[0])
        if call.pause:
            self._keys.renew(self._keys.latest(token_of(call.pause.first.pending).key))
            self._follow_renewal(call.pause.first)
        if result.pending:
            return result.model_copy(update={"pending": self.ask(key, result.pending)})
        if approved:
            self._follow_renewal(approved)
        return result

    def _follow_renewal(self, request: Request) -> None:
        """Store a spent request under its successor, which other processes do not know of."""
        successor = self._keys.latest(token_of(request.pending).key)
        request.pending = rebound(request.pending, key=successor)

    def _paused(self, attempt: Attempt, pause: Pause) -> PausedCall:
        """Issue a request for each that a handler has passed up, bound to the handler's call."""
        call, tenant = attempt[:3], tenant_of(self._agent, attempt.name)
        requests = []
        for inner in pause.pending:
            token = bound_token(self._keys.issue(), *call, tenant)
            outer = with_unused_id(inner.model_copy(update={"token": token}), self.used_ids)
            requests.append(Request(pending=outer))
        return PausedCall(
            name=attempt.name,
            arguments=attempt.arguments,
            value=pause.value,
            requests=requests,
            keys=pause._answer_keys(),
        )

    def _reissued(self, request: Request) -> Request:
        """Return an answered request under a new key, as its call is not over yet."""
        pending = rebound(request.pending, key=self._keys.issue())
        pending = pending.model_copy(update={"id": token_of(pending).call_id})
        return Request(pending=pending, answer=request.answer)

    def _check_honoured(self, requests: Iterable[Request]) -> None:
        for request in requests:
            if not self._keys.is_honoured(token_of(request.pending).key):
                raise ValueError(issued_elsewhere(request.pending.name))

    def _check_tenant(self, requests: Iterable[Request]) -> None:
        with self._runtime.batch():
            resolver = self._runtime._resolver_or_empty(self._agent)
            for request in requests:
                if mismatch := tenant_mismatch(token_of(request.pending), resolver):
                    raise WrongTenantError(f"This conversation cannot be resumed here. {mismatch}")


def declined(name: str, reason: object = None) -> ToolResult:
    """Return the result of a call whose approval was refused."""
    text = f"The call to {name!r} was denied: {reason or 'not approved'}"
    return ToolResult.error("denied", text)


def _outcome_unknown(name: str) -> ToolResult:
    return ToolResult.error(
        "failed",
        f"The call to {name!r} was interrupted, so its outcome is unknown. It was not run again. "
        "Check whether it took effect before you repeat it.",
    )


def _unspent(call: OpenCall) -> list[Request]:
    """Return the answered requests that the call has yet to use."""
    return [] if call.started else [each for each in call.requests if each.answer is not None]


def _resumed(pause: PausedCall) -> Resumed:
    answers = {
        key: request.answer or False
        for key, request in zip(pause.keys, pause.requests, strict=True)
    }
    # A copy, so that the stored value stays as it is if the handler edits it and is interrupted.
    return Resumed(pause.model_copy(deep=True).value, answers)


def _is_same_question(one: Pending, other: Pending) -> bool:
    return rebound(one, key="").token == rebound(other, key="").token
