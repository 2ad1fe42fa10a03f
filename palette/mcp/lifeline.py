"""A script that becomes a server, and leaves a guard that ends it when its owner is gone.

The server's stderr is a socket whose other end only the owner holds. However the owner ends, even
by SIGKILL, the guard reads the end of that socket, and kills the server's whole process group.
"""

import contextlib
import os
import signal
import sys
import time

_GRACE_SECONDS = 1.0


def become(command: list[str]) -> None:
    if os.fork() == 0:
        for wire in (0, 1):  # the guard must not keep the server's pipes open
            os.dup2(os.open(os.devnull, os.O_RDWR), wire)
        # Started afresh, so that a list of processes does not show the server twice.
        os.execv(sys.executable, [sys.executable, "-IS", __file__, "guard", str(os.getpgrp())])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        program, *more = command[0].split() or [""]
        advice = "Its arguments belong in `args`" if more else "Install it, or give its full path"
        sys.exit(f"Cannot run {program!r}: {error.strerror}. {advice}")


def guard(server: int) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt, OSError):
        os.read(2, 1)
        os.killpg(server, signal.SIGTERM)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    deadline = time.monotonic() + _GRACE_SECONDS
    while os.getppid() == server and time.monotonic() < deadline:
        time.sleep(0.01)
    os.killpg(server, signal.SIGKILL)


if __name__ == "__main__":
    if sys.argv[1] == "guard":
        guard(int(sys.argv[2]))
    else:
        become(sys.argv[2:])
