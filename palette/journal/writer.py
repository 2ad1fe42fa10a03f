"""The thread that talks to the database, so that no search or call waits for it."""

import logging
import threading
import time
from collections.abc import Collection

from sqlalchemy.exc import SQLAlchemyError

from palette.database import Where, cause_of
from palette.journal.database import Database
from palette.journal.replica import Replica

logger = logging.getLogger("palette")

_INTERVAL_SECONDS = 1
_CLOSING_SECONDS = 30
_EXPIRY_SECONDS = 3600
_UNATTRIBUTED = (
    "Nothing was deleted. This agent has no tenant=, and before release 0.5 its searches were not "
    "kept apart from its siblings', so those can only expire. To delete all its other rows, pass "
    "its id to forget()."
)


class Writer:
    """Keeps a replica in sync with the database, and keeps retrying while the database fails.

    Raises:
        ValueError: `where` is not a journal.
    """

    def __init__(self, where: Where, keep_days: float) -> None:
        self._database, self._keep_seconds = Database(where), keep_days * 86_400
        self.replica = Replica(self._database)
        self._next_expiry = 0.0
        self._is_prepared = self._has_warned = False
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._try_round(tolerated=(SQLAlchemyError, OSError))
        self._thread = threading.Thread(target=self._run, name="palette journal", daemon=True)
        self._thread.start()

    def forget(self, names: Collection[str], shared_key: str | None) -> int:
        """Delete the rows of these names, unless some may be hidden among those of `shared_key`."""
        with self._lock:
            try:
                self._prepare()
                if shared_key and self.replica.has_unattributed_searches(shared_key):
                    raise ValueError(_UNATTRIBUTED)
                return self.replica.forget(names)
            except SQLAlchemyError as error:
                text = f"{self._database.name}: {cause_of(error)}. Call forget() again."
                raise OSError(text) from None

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_CLOSING_SECONDS)

    def _run(self) -> None:
        while not self._closing.wait(_INTERVAL_SECONDS):
            self._try_round(tolerated=(Exception,))
        if not self._try_round(tolerated=(Exception,)) and self.replica.has_waiting:
            self._try_round(tolerated=(Exception,))  # a new connection may succeed
        self._database.close()

    def _try_round(self, tolerated: tuple[type[Exception], ...]) -> bool:
        """Synchronise once, and return whether that succeeded. A series of failures logs once."""
        had_waiting = self.replica.has_waiting
        try:
            with self._lock:
                self._round()
        except tolerated as error:
            self._is_prepared = False
            if not self._has_warned:
                text = "The journal %s cannot be used, and searches go on without it: %s"
                logger.warning(text, self._database.name, cause_of(error))
            self._has_warned = True
            return False
        if had_waiting:  # only a write shows recovery, as a full database can still be read
            self._has_warned = False
        return True

    def _round(self) -> None:
        if not self._is_prepared:
            self._prepare()
            self.replica.read()  # before any write, so that a read-only journal's lessons load
        self.replica.exchange()
        if time.time() > self._next_expiry:
            has_more = self.replica.expire(time.time() - self._keep_seconds)
            interval = min(_EXPIRY_SECONDS, self._keep_seconds / 10)
            self._next_expiry = 0 if has_more else time.time() + interval

    def _prepare(self) -> None:
        self._database.prepare()
        self._is_prepared = True
