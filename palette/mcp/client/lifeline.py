"""A script that stands between us and a server, so that none of the server's processes is left.

It leads their process group, and kills the group when the server ends, or when we do, even by
SIGKILL. The command comes in the environment, so that no list of processes shows it twice.
"""

import json
import os
import signal
import sys
import time

COMMAND = "PALETTE_MCP_COMMAND"

_CHECK_SECONDS = 0.2
_GRACE_SECONDS = 1.0


def main(owner: int) -> None:
    command = json.loads(os.environ.pop(COMMAND))
    deadline = float("inf")

    def on_terminate(*_: object) -> None:
        nonlocal deadline
        deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)

    def on_tick(*_: object) -> None:
        if time.monotonic() > deadline:
            os.killpg(0, signal.SIGKILL)
        if os.getppid() != owner and deadline == float("inf"):
            os.killpg(0, signal.SIGTERM)

    signal.signal(signal.SIGTERM, on_terminate)
    signal.signal(signal.SIGALRM, on_tick)
    try:
        server = os.posix_spawnp(command[0], command, os.environ, setsigdef=[signal.SIGPIPE])
    except OSError as error:
        program, *more = command[0].split() or [""]
        if more:
            sys.exit("Its `command` is no program. If it holds arguments, they belong in `args`")
        sys.exit(f"Cannot run {program!r}: {error.strerror}. Install it, or give its full path")
    os.closerange(0, 2)  # the pipes are the server's
    signal.setitimer(signal.ITIMER_REAL, _CHECK_SECONDS, _CHECK_SECONDS)
    os.waitpid(server, 0)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    if os.getpgrp() != os.getpid():  # the SDK sees to this; the group must never be our owner's
        os.setsid()
    main(int(sys.argv[1]))
