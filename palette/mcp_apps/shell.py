"""How a shell reads a command, on each platform."""

import re
import shlex
import shutil
import subprocess
import sys

_SPECIAL_IN_CMD = re.compile(r"[&|<>^]").search


def for_shell(words: list[str]) -> str:
    """Quote the words. `cmd.exe` knows only double quotes, which PowerShell takes too."""
    if sys.platform != "win32":
        return shlex.join(words)
    quoted = (subprocess.list2cmdline([word]) for word in words)
    return " ".join(f'"{w}"' if _SPECIAL_IN_CMD(w) and '"' not in w else w for w in quoted)


def argument_cut_by_cmd(command: str, arguments: list[str]) -> int | None:
    """Return the number of an argument that would not reach a Windows batch file whole, or None.

    No escape is right for every batch file, as each may pass its arguments through `cmd.exe` again.
    """
    if sys.platform != "win32" or not _is_batch_file(command):
        return None
    is_quoted = False
    for number, argument in enumerate(arguments, start=1):
        for at, part in enumerate(subprocess.list2cmdline([argument]).split('"')):
            is_quoted ^= at > 0  # `cmd.exe` takes every quote for one, escaped or not
            if not is_quoted and _SPECIAL_IN_CMD(part):
                return number
    return None


def _is_batch_file(command: str) -> bool:
    """Find the program as the MCP SDK does, which turns `npx` into `npx.cmd`."""
    found = (shutil.which(command + suffix) for suffix in ("", ".cmd", ".bat", ".exe"))
    return next(filter(None, found), command).lower().endswith((".cmd", ".bat"))
