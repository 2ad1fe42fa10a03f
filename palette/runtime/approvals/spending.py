"""Makes each answer count once.

With the host's store (`spend_approval`), a key is spent there, so any process may take an answer.
Without one, a runtime cannot know what another process has done, so it honours only its own keys.
"""

import inspect
import os
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from secrets import token_hex

MAX_KEYS = 200_000

SpendApproval = Callable[[str], bool | Awaitable[bool]]

_SPENT = 0


class Keys:
    """The latest keys that one runtime has issued or spent."""

    def __init__(self, spend_in_store: SpendApproval | None) -> None:
        self._spend_in_store = spend_in_store
        self._issuers: OrderedDict[str, int] = OrderedDict()
        """`_SPENT`, or the id of the process that issued the key. A fork does not own it."""
        self._lock = threading.Lock()

    def issue(self) -> str:
        self._set(key := token_hex(12), os.getpid())
        return key

    def renew(self, key: str) -> None:
        """Give a spent key a successor, because its tool has paused and will be called again.

        The successor is derived, so that a replay of the pause in any process gets the same one.
        """
        self._set(f"{key}+", os.getpid())

    def latest(self, key: str) -> str:
        """Return the key, or its last successor."""
        while f"{key}+" in self._issuers:
            key += "+"
        return key

    def is_honoured(self, key: str) -> bool:
        """Tell whether this runtime can know if the key has been spent."""
        return self._spend_in_store is not None or self._issuers.get(key) in (_SPENT, os.getpid())

    def is_spent(self, key: str) -> bool:
        """Tell whether the key is known to be spent, without asking the store."""
        return self._issuers.get(key) == _SPENT

    async def spend(self, key: str) -> bool:
        """Spend a key, and return whether this was its first use. The store may raise."""
        if self._set(key, _SPENT) == _SPENT:
            return False
        if self._spend_in_store is None:
            return True
        try:
            answer = self._spend_in_store(key)
            is_first_use = await answer if inspect.isawaitable(answer) else answer
            if is_first_use is None:
                raise TypeError("spend_approval must return True for a key's first use, not None.")
            return bool(is_first_use)
        except BaseException:
            self._set(key, os.getpid())  # nothing will run, so let the store judge a retry
            raise

    def _set(self, key: str, issuer: int) -> int | None:
        """Store a key's entry, and return its earlier one."""
        with self._lock:
            before = self._issuers.pop(key, None)
            self._issuers[key] = issuer
            if len(self._issuers) > MAX_KEYS:
                self._issuers.popitem(last=False)
        return before
