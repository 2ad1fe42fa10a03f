"""The catalog: the text in the system prompt that tells the model which tools it can load.

Each group gets a line: `time: convert_time get_current_time`. If the names do not all fit in the
budget, the largest groups are only counted: `github (142)`. If even the counts do not fit, the
smallest groups are summed up in a last line. Unlocks never change the text, so they do not
invalidate the provider's prompt cache.
"""

from collections.abc import Sequence
from typing import NamedTuple

from palette.manager.config import TOOL_SEARCH
from palette.manager.inventory import Group, Inventory
from palette.runtime import Tool

MIN_BYTES_FOR_NAMES = 500
_BYTES_FOR_COUNTS = 1600
"""The budget that applies if the configured one is too small to name any tool."""

_LOAD_BY_NAME = (
    f"You have more tools than are listed. Load all that you need in one call of {TOOL_SEARCH}, by "
    "name. Use a query when no name fits or a group is only counted, and always before you say "
    "that something cannot be done."
)
_LOAD_BY_QUERY = (
    f"You have more tools than are listed. Call {TOOL_SEARCH} with a query to load them, and "
    "always before you say that something cannot be done. Groups, with their numbers of tools:"
)
_HEADING_BYTES = max(len(_LOAD_BY_NAME), len(_LOAD_BY_QUERY))
_LAST_LINE_BYTES = len("\nand 1000000 more groups (1000000)")


class Catalog(NamedTuple):
    text: str
    named_labels: frozenset[str]
    """The groups whose tools the text names."""
    named_tools: list[Tool]


def write_catalog(inventories: Sequence[Inventory], max_bytes: int) -> Catalog:
    """Return the catalog of an agent, given the inventory of each of its scopes."""
    groups: dict[str, list[Group]] = {}  # several scopes may use one label
    for inventory in inventories:
        for label, group in inventory.groups.items():
            groups.setdefault(label, []).append(group)
    sizes = {label: sum(len(each.tools) for each in parts) for label, parts in groups.items()}
    largest_first = sorted(sizes, key=lambda label: (-sizes[label], label))
    counts = {label: f"{label} ({sizes[label]})" for label in largest_first}

    may_name = max_bytes >= MIN_BYTES_FOR_NAMES
    room = (max_bytes if may_name else _BYTES_FOR_COUNTS) - _HEADING_BYTES
    spare = room - sum(map(_line_bytes, counts.values()))
    if spare < 0:
        counts = _first_lines(counts, room - _LAST_LINE_BYTES)
    names = _name_smallest_groups(groups, counts, spare) if may_name else {}

    lines = [names.get(label) or counts[label] for label in sorted(counts)]
    if omitted := [sizes[label] for label in sizes if label not in counts]:
        lines.append(f"and {len(omitted)} more groups ({sum(omitted)})")
    heading = _LOAD_BY_QUERY if lines and not names else _LOAD_BY_NAME
    tools = [tool for label in names for group in groups[label] for tool in group.tools.values()]
    return Catalog("\n".join([heading, *lines]), frozenset(names), tools)


def _name_smallest_groups(
    groups: dict[str, list[Group]], counts: dict[str, str], spare_bytes: int
) -> dict[str, str]:
    """Return lines that name the tools of as many groups as fit, smallest group first.

    Each line replaces the group's line in `counts`, which is ordered largest first.
    """
    lines = {}
    for label in reversed(counts):
        line = f"{label}: {' '.join(group.names() for group in groups[label])}"
        spare_bytes -= _line_bytes(line) - _line_bytes(counts[label])
        if spare_bytes < 0:
            break
        lines[label] = line
    return lines


def _first_lines(lines: dict[str, str], max_bytes: int) -> dict[str, str]:
    """Return the leading lines that fit in `max_bytes`."""
    kept = {}
    for label, line in lines.items():
        max_bytes -= _line_bytes(line)
        if max_bytes < 0:
            break
        kept[label] = line
    return kept


def _line_bytes(line: str) -> int:
    return len(line.encode()) + len("\n")
