"""`palette report`: a journal, as a few short tables."""

from collections.abc import Sequence
from typing import Any

from palette.cli.output import one_line, out, plain, print_json, print_table
from palette.folders import journal_file
from palette.journal.report import report

_ROWS = 10


def print_report(where: str | None, tools: set[str] | None, as_json: bool) -> None:
    if where is None and not journal_file().exists():
        raise ValueError("Name a journal's file or URL. palette setup has not started one.")
    found = report(where or journal_file(), tools)
    if as_json:
        print_json(found)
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
    _section(["found, but never called", "times loaded"], _values(found["never_called"]))
    _section(["never found"], [[name] for name in found["never_found"]])


def _values(entries: list[dict[str, Any]]) -> list[list[Any]]:
    return [[*each.values()] for each in entries]


def _section(headings: list[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        out.print()
        print_table(headings, rows[:_ROWS])
    if len(rows) > _ROWS:
        out.print(plain(f"and {len(rows) - _ROWS:,} more, which --json lists", "dim"))
