"""Checks that an approval matches its call, and that it is used only once.

An approval is the `Pending` that a person was shown. It is valid only for that call's id, tool and
arguments, for the questions that the guards asked, and under the same tenant. Just before the
handler runs, it is marked as spent: in this process's memory, and in the host's store if there is
one (see `spend_approval` of `ToolRuntime`).

`palette.session.approvals` has the other half: which calls of a conversation are waiting.
"""

import hashlib
import inspect
import json
import re
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from secrets import token_hex

from palette.runtime.call import ToolCall
from palette.runtime.payloads import json_object
from palette.runtime.resolve import Resolver
from palette.runtime.result import Pending, ToolResult, encodable
from palette.runtime.tenants import tenant_of

MAX_SPENT = 200_000
_MAX_ISSUED = 10_000

SpendApproval = Callable[[str], bool | Awaitable[bool]]

_IS_RUN_ID = re.compile(r":run-[0-9a-f]{12}\Z").search


def tenant_of_call(resolver: Resolver, name: str) -> list[str]:
    """Return the tenant to which an approval of the tool `name` is bound."""
    return [*filter(None, tenant_of(resolver.agent, name))]


def tenant_mismatch(shown: Pending, resolver: Resolver) -> str | None:
    """Return why an approval is not valid under this agent's tenant, or None if it is valid."""
    if shown.tenant is not None:
        asked, here = shown.tenant, tenant_of_call(resolver, shown.name)
    elif shown.scopes is not None:  # stored by version 0.3
        asked = [id for id in shown.scopes if not _IS_RUN_ID(id)]
        here = _tool_owners(resolver, shown.name)
    else:
        return None  # version 0.2 stored neither
    if asked == here:
        return None
    return (
        f"The approval of {shown.name!r} was requested under the tenant {asked}, but this agent is "
        f"under {here}. Resume the call under the same tenant. If you did, pass tenant= when you "
        "create the agents: without it, the tenant is derived from their ancestors' ids."
    )


def sealed(shown: Pending) -> Pending:
    """Return a copy that approves the same call, but has only hashes of arguments and questions."""
    if shown.seal:
        return shown
    questions = [*map(_hash, dict.fromkeys([shown.reason, *shown.questions]))]
    hashes = {"seal": _hash(shown.arguments), "questions": questions}
    return shown.model_copy(update={"arguments": {}, "reason": "", **hashes})


def is_same_request(one: Pending, other: Pending) -> bool:
    """Return whether two approval requests are the same apart from their nonce."""
    return sealed(one).model_dump(exclude={"nonce"}) == sealed(other).model_dump(exclude={"nonce"})


class Approvals:
    """Issues one runtime's approval requests, and remembers the most recently spent approvals.

    A request is identified by its nonce. A request that was stored without a nonce is identified by
    a digest of its call and reason. That digest counts as spent until an identical request is
    issued again.
    """

    def __init__(self, spend_in_store: SpendApproval | None) -> None:
        self._spend_in_store = spend_in_store
        self._is_spent: OrderedDict[str, bool] = OrderedDict()
        """False marks a refunded approval, which the host's store still counts as spent."""
        self._issued: OrderedDict[str, dict[str, object]] = OrderedDict()
        """The nonce and tenant of the latest requests, by digest."""
        self._lock = threading.Lock()

    def ask(self, call: ToolCall, questions: list[str], tenant: list[str]) -> Pending:
        pending = Pending(
            id=call.id,
            name=call.name,
            arguments=json_object(call.arguments),
            reason=" ".join(questions),
            questions=questions,
            tenant=tenant,
            nonce=token_hex(12),
        )
        with self._lock:
            self._is_spent.pop(digest := _digest(pending), None)
            self._issued[digest] = {"nonce": pending.nonce, "tenant": tenant}
            if len(self._issued) > _MAX_ISSUED:
                self._issued.popitem(last=False)
        return pending

    def completed(self, shown: Pending) -> Pending:
        """Restore the nonce and tenant of a request from here, if the host did not store them."""
        lacks_tenant = shown.tenant is None and shown.scopes is None
        if shown.nonce and not lacks_tenant:
            return shown
        issued = self._issued.get(_digest(shown), {})
        lacking = {"nonce": not shown.nonce, "tenant": lacks_tenant}
        return shown.model_copy(update={key: issued[key] for key in issued if lacking[key]})

    def is_spent(self, shown: Pending) -> bool:
        return self._is_spent.get(_key(shown), False)

    async def spend(self, shown: Pending) -> bool:
        """Spend an approval, and return whether this was its first use. The store may raise."""
        with self._lock:
            if self.is_spent(shown):
                return False
            was_refunded = _key(shown) in self._is_spent
            self._mark(shown, is_spent=True)
        if self._spend_in_store is None or was_refunded:
            return True
        try:
            answer = self._spend_in_store(_key(shown))
            is_first_use = await answer if inspect.isawaitable(answer) else answer
            if is_first_use is None:
                raise TypeError("spend_approval must return True for a key's first use, not None.")
            return bool(is_first_use)
        except BaseException:
            # The call will not run, so forget the approval and let the store judge a retry.
            with self._lock:
                for key in (_key(shown), _digest(shown)):
                    self._is_spent.pop(key, None)
            raise

    def refund(self, shown: Pending) -> None:
        with self._lock:
            self._mark(shown, is_spent=False)

    def _mark(self, shown: Pending, is_spent: bool) -> None:
        self._is_spent.update(dict.fromkeys([_key(shown), _digest(shown)], is_spent))
        while len(self._is_spent) > MAX_SPENT:
            self._is_spent.popitem(last=False)


class Approval:
    """The `approved=` of one execution. Retries by a wrapper all count as a single use."""

    def __init__(self, approvals: Approvals, shown: Pending) -> None:
        self._approvals, self.shown = approvals, approvals.completed(shown)
        self._has_spent = False

    def is_for(self, call: ToolCall) -> bool:
        is_same_call = (self.shown.id, self.shown.name) == (call.id, call.name)
        return is_same_call and _hash(call.arguments) == sealed(self.shown).seal

    def answers(self, questions: Sequence[str]) -> bool:
        """Return whether the person who approved was shown every one of `questions`."""
        asked = [*map(encodable, questions)]
        shown = set(sealed(self.shown).questions)
        return _hash(" ".join(asked)) in shown or set(map(_hash, asked)) <= shown

    def was_used_before(self) -> bool:
        return not self._has_spent and self._approvals.is_spent(self.shown)

    async def spend(self) -> bool:
        self._has_spent = self._has_spent or await self._approvals.spend(self.shown)
        return self._has_spent

    def refund(self) -> None:
        """Make the approval valid again, because the handler paused and will be called again."""
        if self._has_spent:
            self._approvals.refund(self.shown)
            self._has_spent = False


def used_already(name: str) -> ToolResult:
    return ToolResult.error(
        "denied",
        f"The approval of this call to {name!r} was used already, so it did not run again. The "
        "outcome of the first attempt is unknown here: check it before you repeat the call.",
    )


def _tool_owners(resolver: Resolver, name: str) -> list[str]:
    """Return what version 0.3 bound an approval to: the ancestors that own tools, nearest first."""
    agent, (_, scope) = resolver.agent, resolver.nearest(name)
    if agent is None:
        return []
    owners = [each for each in agent.lineage() if each._scope and each._scope.tools]
    counted = [each for each in owners if each is not agent or each._scope is scope]
    return [each.id for each in counted if not each._is_run]


def _key(shown: Pending) -> str:
    return shown.nonce or _digest(shown)


def _digest(shown: Pending) -> str:
    text = json.dumps([shown.id, shown.name, shown.arguments, shown.reason], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _hash(value: object) -> str:
    # A browser writes 1.0 as 1, so whole floats are hashed as integers.
    plain = json.loads(json.dumps(value), parse_float=_number)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:32]


def _number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number
