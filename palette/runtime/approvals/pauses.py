"""What a handler raises to pass its sub-agents' requests up, and what it then gets back."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from palette.runtime.approvals.pending import Pending
from palette.runtime.encoding import as_json


class Pause(Exception):
    """Raise it in a handler to have the caller's turn wait for a sub-agent's approvals.

    Once every request is answered, in any process, the handler is called again with the same
    arguments, and with `call.resumed`.

    Args:
        pending: The requests, such as the `pending` of one or several `ApprovalNeeded`.
        value: Any JSON from which the handler can go on, such as the sub-agent's messages and
            state. It is stored in the caller's state.

    Raises:
        ValueError: There is no request, two cannot be told apart, or `value` is not JSON.
    """

    def __init__(self, pending: Iterable[Pending], value: Any = None) -> None:
        self.pending, self.value = [*pending], as_json(value)
        super().__init__(self.pending, self.value)
        if not self.pending or not all(isinstance(each, Pending) for each in self.pending):
            raise ValueError("Pause takes a list of at least one Pending, such as error.pending.")
        if len({*self._answer_keys()}) < len(self.pending):
            raise ValueError("Two requests of this Pause are alike. Give each an id of its own.")

    def __str__(self) -> str:
        return f"Waiting for approval: {', '.join(each.name for each in self.pending)}."

    def _answer_keys(self) -> list[str]:
        """Return the key of each request's answer in `Resumed.approvals`."""
        ids = [each.id for each in self.pending]
        return [each.id if ids.count(each.id) == 1 else each.token for each in self.pending]


class Resumed(NamedTuple):
    """What a handler that raised `Pause` finds in `call.resumed`.

    Attributes:
        value: The value of that `Pause`.
        approvals: True, False or the reason for a refusal, by the id of each request. Requests that
            share an id, as those of two sub-agents may, are keyed by their tokens. So it can be
            passed to the `answer` of each sub-agent that waits.
    """

    value: Any
    approvals: Mapping[str, bool | str]
