"""Binds a request to its call, and later decides whether it approves a call."""

import logging
from collections.abc import Sequence

from palette.runtime.approvals.pending import Pending, is_unaltered
from palette.runtime.approvals.spending import Keys
from palette.runtime.approvals.stored import earlier_tenant
from palette.runtime.approvals.token import Token, decoded, digest
from palette.runtime.call import ToolCall, new_call_id
from palette.runtime.encoding import encodable
from palette.runtime.handlers import current_call
from palette.runtime.payloads import json_object
from palette.runtime.resolve import Resolver
from palette.runtime.result import ToolResult
from palette.runtime.tenants import TenantKey, tenant_of

logger = logging.getLogger("palette")


class UsedAlready(ToolResult):
    """The result of a call whose request has been answered before."""


class Approval:
    """The `approved=` of one execution. Retries by a wrapper all count as a single use."""

    def __init__(self, keys: Keys, given: Pending, resolver: Resolver) -> None:
        self._keys, self._given = keys, given
        self._token = token = decoded(given.token)
        self._key = keys.latest(token.key) if token else ""
        self._has_spent = False
        problem = tenant_mismatch(token, resolver) if token else _lacks_token(given)
        if problem:
            logger.warning("%s", problem)
        if problem or not (token and is_unaltered(given, token)):
            self._token = None

    def call_id(self, given: str | None) -> str:
        """Return the id of the call. The request's id, which may have a suffix, stands for it."""
        if self._token and given in (None, "", self._given.id):
            return self._token.call_id
        return given or self._given.id or new_call_id()

    def holds_for(self, call: ToolCall) -> bool:
        """Tell whether it approves the call, as far as is known before guards and store."""
        return self._describes(call) and not self._obstacle(call.name)

    def refusal(self, call: ToolCall) -> ToolResult | None:
        """Return why its own call must not run, even if no guard would ask any more."""
        return self._obstacle(call.name) if self._describes(call) else None

    def answers(self, questions: Sequence[str]) -> bool:
        """Tell whether the person who approved was shown every one of `questions`."""
        asked = [*map(encodable, questions)]
        shown = set(self._token.questions if self._token else ())
        return digest(" ".join(asked)) in shown or set(map(digest, asked)) <= shown

    async def spend(self) -> bool:
        """Return whether this execution is the approval's first use. The store may raise."""
        self._has_spent = self._has_spent or await self._keys.spend(self._key)
        return self._has_spent

    def renew(self) -> None:
        """Make the approval valid again, because the handler paused and will be called again."""
        if self._has_spent:
            self._keys.renew(self._key)
            self._key, self._has_spent = self._keys.latest(self._key), False

    def _describes(self, call: ToolCall) -> bool:
        token = self._token
        if token is None or (token.call_id, token.tool) != (call.id, call.name):
            return False
        return digest(call.arguments) == token.arguments

    def _obstacle(self, name: str) -> ToolResult | None:
        if self._has_spent:
            return None
        if not self._keys.is_honoured(self._key):
            return ToolResult.error("denied", issued_elsewhere(name))
        return used_already(name) if self._keys.is_spent(self._key) else None


def request_for(call: ToolCall, questions: Sequence[str], key: str) -> Pending:
    """Return the request with which a person can approve `call`."""
    asked = [*map(encodable, questions)]
    reason, arguments = " ".join(asked), json_object(call.arguments)
    tenant = tenant_of(call.agent, call.name)
    token = bound_token(key, call.id, call.name, arguments, tenant, [reason, *asked])
    return Pending(id=call.id, name=call.name, arguments=arguments, reason=reason, token=token)


def bound_token(
    key: str,
    call_id: str,
    tool: str,
    arguments: object,
    tenant: TenantKey,
    questions: Sequence[str] = (),
) -> str:
    return Token(
        key=key,
        call_id=call_id,
        tool=tool,
        arguments=digest(arguments),
        questions=tuple(map(digest, dict.fromkeys(questions))),
        tenant=digest(tenant),
        has_named_tenant=tenant[0] is not None,
    ).encoded()


def tenant_mismatch(token: Token, resolver: Resolver) -> str | None:
    """Return why a request is not valid under this agent's tenant, or None if it is valid."""
    name, *ids = here = tenant_of(resolver.agent, token.tool)
    bound = earlier_tenant(token.release, resolver, token.tool) if token.release else here
    if digest(bound) == token.tenant:
        return None
    # A handler creates its sub-agents anew when it resumes, so their ancestors have new ids. The
    # tenant of the handler's own call has been checked in their place.
    if name is None and not token.has_named_tenant and _is_below_resumed_call(resolver):
        return None
    return (
        f"The approval of {token.tool!r} was requested under another tenant than this agent's, "
        f"{name or ids!r}. Resume the call under the same tenant. If you did, pass tenant= when "
        "you create the agents: without it, the tenant is derived from their ancestors' ids."
    )


def needs_approval(pending: Pending, pause: Exception | None = None) -> ToolResult:
    text = f"The call to {pending.name!r} needs approval, so it did not run: {pending.reason}"
    return ToolResult(error_code="denied", text=text, pending=pending, exception=pause)


def used_already(name: str) -> ToolResult:
    return UsedAlready.error(
        "denied",
        f"The approval of this call to {name!r} was used already, so it did not run again. The "
        "outcome of the first attempt is unknown here: check it before you repeat the call.",
    )


def issued_elsewhere(name: str) -> str:
    return (
        f"The approval of {name!r} was requested by another process or runtime, which may have "
        "used it already, so nothing was run. Give all of them one store, and answer again: "
        'ToolRuntime(spend_approval=palette.approvals.SpentApprovals("approvals.db")).'
    )


def _lacks_token(given: Pending) -> str:
    return f"The approval of {given.name!r} has no valid token. Store all fields of a Pending."


def _is_below_resumed_call(resolver: Resolver) -> bool:
    call, agent = current_call(), resolver.agent
    return bool(call and call.resumed and agent and call.agent in [*agent.lineage()])
