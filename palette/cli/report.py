"""`palette report`: prints a journal's statistics as a few short tables."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from palette.cli.output import one_line, out, plain, print_json, print_table
from palette.folders import journal_file
from palette.journal.report import report

_ROWS = 10
_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AGE = re.compile(r"(\d{1,6})([mhdw])").fullmatch
_SERVER_PREFIX = re.compile("mcp__.+?__").match


def print_report(
    where: str | None, tools: set[str] | None, tenant: str | None, since: str | None, as_json: bool
) -> None:
    if where is None and not journal_file().exists():
        raise ValueError("Name a journal's file or URL. palette setup has not started one.")
    found = report(where or journal_file(), tools, tenant, _unix_time(since) if since else 0)
    if as_json:
        print_json(found)
        return
    out.print(plain(_headline(found), "bold"), end="\n\n")
    if not found["searches"]:
        return
    totals = {
        "searches": found["searches"],
        "conversations": found["conversations"],
        "tools": found["tools"],
        "bytes that searches added": found["bytes_spent"],
    }
    print_table(["measure", "value"], totals.items())
    nowhere = [
        (one_line(each["query"], 60), each["searches"], each["then_called"] or "")
        for each in found["led_nowhere"]
    ]
    _section(["searches that led nowhere", "times", "called instead"], nowhere)
    _section(["worth a place in the baseline", "conversations"], _values(found["for_baseline"]))
    wasted = [each for each in found["never_called"] if each["loaded"]]
    _section(["loaded, but never called", "times"], _values(wasted))
    _section(["never found", "tools"], _by_server(found["never_found"]))


def _unix_time(since: str) -> float:
    if age := _AGE(since):
        return time.time() - int(age[1]) * _SECONDS[age[2]]
    try:
        return datetime.fromisoformat(since).timestamp()
    except ValueError:
        raise ValueError(
            f"--since cannot read {since!r}. Give an age such as 12h or 7d, or a date such as "
            "2026-12-01."
        ) from None


def _headline(found: dict[str, Any]) -> str:
    if not found["searches"]:
        return "No search is recorded. If you gave --tenant or --since, check them."
    if not found["queries"]:
        return "Every search loaded tools by name, so none could miss."
    return (
        f"{found['share_led_to_call']:.0%} of {found['queries']:,} searches by query led to a call."
    )


def _by_server(names: Sequence[str]) -> list[tuple[str, int]]:
    """Fold a long list into one line for each MCP server."""
    if len(names) <= _ROWS:
        return [(name, 1) for name in names]
    prefixes = ((_SERVER_PREFIX(name), name) for name in names)
    return Counter(f"{prefix[0]}*" if prefix else name for prefix, name in prefixes).most_common()


def _values(entries: list[dict[str, Any]]) -> list[list[Any]]:
    return [[*each.values()] for each in entries]


def _section(headings: list[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        out.print()
        print_table(headings, rows[:_ROWS])
    if len(rows) > _ROWS:
        out.print(plain(f"and {len(rows) - _ROWS:,} more, which --json lists", "dim"))
