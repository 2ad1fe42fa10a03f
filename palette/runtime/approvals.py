"""What a yes holds for, and which have been spent."""

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Sequence
from secrets import token_hex

from palette.runtime.call import ToolCall
from palette.runtime.payloads import json_object
from palette.runtime.result import Pending, encodable

MAX_SPENT = 200_000


def is_for(shown: Pending, call: ToolCall, scopes: list[str]) -> bool:
    """Tell whether `shown` is this very call, under the scopes in which it was asked about."""
    is_same_tenant = shown.scopes is None or shown.scopes == scopes  # format 2 stored none
    is_same_call = (shown.id, shown.name) == (call.id, call.name)
    return is_same_tenant and is_same_call and _equal(shown.arguments, call.arguments)


def has_asked(shown: Pending, questions: Sequence[str]) -> bool:
    """Tell whether each of `questions` was put to whoever saw `shown`."""
    asked = [*map(encodable, questions)]
    return shown.reason == " ".join(asked) or set(asked) <= set(shown.questions)


class Approvals:
    """Issues requests for approval, and remembers the latest that were spent.

    A request is known by its nonce. One that was stored without it is known by what it shows,
    until the same is asked anew.
    """

    def __init__(self) -> None:
        self._spent: OrderedDict[str, None] = OrderedDict()
        self._lock = threading.Lock()

    def ask(self, call: ToolCall, questions: list[str], scopes: list[str]) -> Pending:
        pending = Pending(
            id=call.id,
            name=call.name,
            arguments=json_object(call.arguments),
            reason=" ".join(questions),
            questions=questions,
            scopes=scopes,
            nonce=token_hex(12),
        )
        with self._lock:
            self._spent.pop(_digest(pending), None)
        return pending

    def is_spent(self, shown: Pending) -> bool:
        return (shown.nonce or _digest(shown)) in self._spent

    def spend(self, shown: Pending) -> bool:
        """Use up the yes to `shown`. Return False if it was used up before."""
        with self._lock:
            if self.is_spent(shown):
                return False
            self._spent.update(dict.fromkeys(filter(None, [shown.nonce, _digest(shown)])))
            while len(self._spent) > MAX_SPENT:
                self._spent.popitem(last=False)
            return True

    def refund(self, shown: Pending) -> None:
        with self._lock:
            for key in (shown.nonce, _digest(shown)):
                self._spent.pop(key, None)


def _digest(shown: Pending) -> str:
    text = json.dumps([shown.id, shown.name, shown.arguments, shown.reason], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _equal(one: object, other: object) -> bool:
    """Compare JSON values. To Python alone, `true` equals 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_equal(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_equal, one, other))
    return one == other and isinstance(one, bool) == isinstance(other, bool)
