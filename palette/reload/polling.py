"""A thread that calls a function ten times a second, also in a process that was forked."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

_POLL_SECONDS = 0.1
_FORK_WAIT_SECONDS = 2

_running: set["Poller"] = set()


class Poller:
    """Calls `poll` until it returns False, or until `stop`."""

    def __init__(self, poll: Callable[[], bool]) -> None:
        self._poll = poll
        self.start()
        _running.add(self)

    def start(self) -> None:
        self.stopped, self.busy = threading.Event(), threading.RLock()
        self._thread = threading.Thread(target=self._run, name="palette-watcher", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        _running.discard(self)
        self.stopped.set()
        self._thread.join()

    def _run(self) -> None:
        while not self.stopped.wait(_POLL_SECONDS):
            with self.busy:
                if not self._poll():
                    return


def _pause_all() -> None:
    """Let each poll end before a fork. The child would never get a lock that a poll holds."""
    for poller in [*_running]:
        poller.busy.acquire(timeout=_FORK_WAIT_SECONDS)


def _resume_all() -> None:
    for poller in [*_running]:
        with suppress(RuntimeError):  # the wait for it timed out
            poller.busy.release()


def _restart_all() -> None:
    for poller in _running:
        poller.start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause_all, after_in_parent=_resume_all, after_in_child=_restart_all)
