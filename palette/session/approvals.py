"""The ledger of a turn's calls that wait for approval.

A call goes through these steps, and the ledger can be stored at any of them:

    asked ──grant──▶ granted ──start──▶ started ──settle──▶ (gone, or asked again)

A call is marked as started before it runs. If it is cancelled, the mark stays: the outcome is
unknown, so the call never runs again. `palette.runtime.approvals` has the other half: it checks
that an approval matches its call, and that it is used only once.
"""

from collections.abc import Awaitable, Callable

from pydantic import BaseModel

from palette.runtime import Pending, ToolResult, is_same_request

Execute = Callable[[Pending | bool], Awaitable[ToolResult]]
"""Runs a call. Its argument is passed to the runtime as `approved=`."""


class Ledger(BaseModel):
    """The approval state of each call in a turn.

    The owner picks each call's key: `Turn` uses a digest, and an adapter uses the call's id.

    Attributes:
        asked: The approval request of each call that has no result yet.
        granted: The keys of the calls that are approved, but have not started.
        started: The keys of the approved calls that have started.
    """

    asked: dict[str, Pending] = {}
    granted: list[str] = []
    started: list[str] = []

    def is_waiting(self, key: str) -> bool:
        """Tell whether a call has an approval request that is still unanswered."""
        return key in self.asked and key not in self.granted and key not in self.started

    def ask(self, key: str, pending: Pending) -> None:
        """Record a call's approval request."""
        # If a guard repeats an unanswered question, keep the first `Pending`. The user will approve
        # that one, with its nonce.
        if not (self.is_waiting(key) and is_same_request(self.asked[key], pending)):
            self.close(key)
            self.asked[key] = pending

    def grant(self, key: str, shown: Pending | None = None) -> bool:
        """Approve a call if it has an unanswered approval request, and return whether it had.

        Args:
            key: The call's key.
            shown: The approval request, if the framework stored it or a reviewer edited it.
        """
        if shown and key not in self.started:
            self.asked[key] = shown
        was_waiting = self.is_waiting(key)
        if was_waiting:
            self.granted.append(key)
        return was_waiting

    async def start(self, key: str, execute: Execute) -> ToolResult:
        """Run a call, with its approval if it has one. Pass the result to `settle`."""
        if key in self.started:
            return outcome_unknown(self.asked[key].name)
        if key not in self.granted:
            return await execute(False)
        self.granted.remove(key)
        self.started.append(key)
        return await execute(self.asked[key])

    def settle(self, key: str, result: ToolResult) -> None:
        """Record the result of a call, which may be a request for approval."""
        if result.pending:
            self.ask(key, result.pending)
        else:
            self.close(key)

    def suspend(self, key: str) -> None:
        """Keep a call's approval when the framework pauses the tool, so that it can run again."""
        if key in self.started:
            shown = self.asked[key]
            # The host's store has marked the old nonce as used, so the approval needs a new one. It
            # is derived, not random, so that each replay gets the same nonce.
            self.close(key)
            self.grant(key, shown.model_copy(update={"nonce": shown.nonce and f"{shown.nonce}+"}))

    def close(self, key: str) -> None:
        self.asked.pop(key, None)
        for keys in (self.granted, self.started):
            if key in keys:
                keys.remove(key)


def declined(name: str, reason: object = None) -> ToolResult:
    """Return the result of a call whose approval was refused."""
    text = f"The call to {name!r} was denied: {reason or 'not approved'}"
    return ToolResult.error("denied", text)


def outcome_unknown(name: str) -> ToolResult:
    return ToolResult.error(
        "failed",
        f"The approved call to {name!r} was interrupted, so its outcome is unknown. It was not run "
        "again. Check whether it took effect before you repeat it.",
    )
