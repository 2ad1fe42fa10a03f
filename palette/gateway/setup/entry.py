"""The gateway's entry in a client's config."""

import math
import os
import re
import shutil
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from palette.folders import journal_file
from palette.mcp.entry import DEFAULT_CALL_SECONDS
from palette.mcp_apps import Client

# The client starts the gateway in the user's project. -P keeps its files from shadowing imports.
_START = ["-P", "-m", "palette"]
# These variables locate the tokens, the cache, the client's rules and possibly palette itself.
_PASSED_ON = ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "CODEX_HOME", "PYTHONPATH")


def command_line_of(entry: Any) -> list[str]:
    """Return an entry's program and arguments."""
    match entry:
        case {"command": [*words]}:
            return words
        case {"command": str(program), "args": [*words]}:
            return [program, *words]
    return []


def gateway_entry(
    client: Client, old: Any, servers: Path, variables: list[str], journal: bool | None
) -> dict[str, Any]:
    """Return the gateway's entry, keeping any changes that the user made to the `old` entry.

    `journal` switches the journal on or off. None leaves it as it is.
    """
    words = _with_journal_apart(command_line_of(old))
    if words[1:4] == _START:  # the interpreter that an earlier run used may no longer have palette
        words = [sys.executable, *words[1:]]
    # Keep a custom command only if its program exists or is given by a variable.
    elif not (words and ("{" in words[0] or shutil.which(words[0]))):
        words = [sys.executable, *_START, "serve", "--lazy", "--mcp-config", str(servers)]
    if journal is False and "--journal" in words:
        del words[words.index("--journal") : words.index("--journal") + 2]
    elif journal and "--journal" not in words and "serve" in words:
        at = words.index("serve") + 1
        words[at:at] = ["--journal", str(journal_file())]
    env = {key: os.environ[key] for key in _PASSED_ON if key in os.environ}
    if client.variable:
        env |= {each: client.variable.replace("NAME", each) for each in variables}
    names = sorted({*variables, *old.get("env_vars", ())})
    new = client.entry(words, env, names) if client.entry else {}
    merged = new | old | {key: new[key] for key in ("command", "args", "env_vars") if key in new}
    for key in new.keys() & {"env", "environment"}:
        merged[key] = new[key] | old.get(key, {})
    return {key: value for key, value in merged.items() if value or key in old}


def with_timeout(client: Client, entry: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Let the gateway's calls take as long as a server behind it had been given."""
    if client.timeout_setting is None or seconds <= DEFAULT_CALL_SECONDS:
        return entry
    key, per_second = client.timeout_setting
    present, needed = entry.get(key), math.ceil(seconds * per_second)
    is_enough = isinstance(present, int | float) and present >= needed
    return entry if is_enough else entry | {key: needed}


def journal_of(entry: Any) -> str | None:
    """Return where an entry keeps its journal, without the credentials of a URL."""
    words = _with_journal_apart(command_line_of(entry))
    where = next((value for option, value in pairwise(words) if option == "--journal"), None)
    return where and re.sub(r"(?<=://).*@|\?.*", "", where)


def _with_journal_apart(words: list[str]) -> list[str]:
    """Split `--journal=PATH`, which a user may have written, into two words."""
    apart = []
    for word in words:
        apart += word.split("=", 1) if str(word).startswith("--journal=") else [word]
    return apart
