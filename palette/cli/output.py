"""Helpers for printing. Untrusted text is never interpreted as markup or terminal commands."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.table import Table
from rich.text import Text

from palette import Agent, Palette, ToolSchema

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def plain(text: object, style: str = "") -> Text:
    """Return text to print, with its control characters escaped."""
    return Text(escaped(str(text)), style)


def one_line(text: str, width: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table whose first column is left-aligned text, and whose others are right-aligned."""
    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(plain(f"{cell:,}" if isinstance(cell, int) else cell) for cell in row))
    out.print(table, soft_wrap=False)


class LogToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = f": {record.exc_info[1]!r}" if record.exc_info else ""
        err.print(plain(f"palette: {record.getMessage()}{cause}", "yellow"))


@contextmanager
def no_repeated_logs() -> Iterator[None]:
    """Log each of the palette's messages once, for a block that plays many conversations."""
    logger, seen = logging.getLogger("palette"), set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        was_seen = record.getMessage() in seen
        seen.add(record.getMessage())
        return not was_seen

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def declared_bytes(schemas: Iterable[ToolSchema]) -> int:
    """Return the schemas' total size as compact JSON."""
    return sum(len(schema.model_dump_json().encode()) for schema in schemas)


def request_bytes(palette: Palette, agent: Agent) -> int:
    catalog = palette.catalog(agent) if palette.loaded else ""
    return declared_bytes(palette.runtime.schemas(agent)) + len(catalog.encode())


def print_tree(palette: Palette, most_names: int | None = None) -> None:
    """Print the agent tree, with the size of each agent's next request and its unlocked tools."""
    with palette.runtime.batch():
        rows = [*_branches([*palette.runtime.agents])]
        if not rows:
            out.print("  There are no agents.")
        width = max((len(branch + agent.id) for branch, agent in rows), default=0)
        for branch, agent in rows:
            count = len(palette.runtime.schemas(agent))
            noun = "tool " if count == 1 else "tools"
            size = f"{count:>4} {noun} {request_bytes(palette, agent):>8,} B"
            names = palette.unlocked(agent)
            shown = [f"+{name}" for name in names[:most_names]]
            more = [f"and {len(names) - len(shown)} more"] if len(names) > len(shown) else []
            label = plain(f"  {branch}{agent.id}".ljust(width + 2))
            line = Text(" ").join(
                [label, plain(size, "cyan"), plain(" ".join(shown + more), "green")]
            )
            line.rstrip()
            out.print(line)


def _branches(agents: list[Agent]) -> Iterator[tuple[str, Agent]]:
    children: dict[Agent | None, list[Agent]] = {}
    for agent in agents:
        children.setdefault(agent.parent, []).append(agent)
    stack = [("", "", root) for root in reversed(children.get(None, []))]
    while stack:
        branch, indent, agent = stack.pop()
        yield branch, agent
        for place, child in enumerate(reversed(children.get(agent, []))):
            fork, line = ("├─ ", "│  ") if place else ("└─ ", "   ")
            stack.append((indent + fork, indent + line, child))
