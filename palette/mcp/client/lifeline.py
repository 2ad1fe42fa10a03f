"""A wrapper script that runs a server, and ensures that none of its processes outlives palette.

The script leads the server's process group. It kills that group when the server exits or when
palette's process does, even by SIGKILL. The command is passed in the environment, so that a process
listing does not show it twice.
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
            sys.exit(
                "Its `command` is not a program. If it includes arguments, they belong in `args`"
            )
        sys.exit(f"Cannot run {program!r}: {error.strerror}. Install it, or give its full path")
    os.closerange(0, 2)  # only the server may keep stdin and stdout open
    signal.setitimer(signal.ITIMER_REAL, _CHECK_SECONDS, _CHECK_SECONDS)
    os.waitpid(server, 0)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    # The SDK normally starts a new group; killing palette's own group must be impossible.
    if os.getpgrp() != os.getpid():
        os.setsid()
    main(int(sys.argv[1]))
