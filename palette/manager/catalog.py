"""The catalog: the text in the system prompt that tells the model which tools it can load.

Each group gets a line: `time: convert_time get_current_time`. If the names do not all fit in the
budget, the largest groups are only counted: `github (142)`. If even the counts do not fit, the
smallest groups are summed up in a last line. Unlocks never change the text, so they do not
invalidate the provider's prompt cache.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from palette.manager.config import PaletteConfig
from palette.manager.inventory import Group, Inventory
from palette.runtime import Tool, normalized

MIN_BYTES_FOR_NAMES = 500
_BYTES_FOR_COUNTS = 1600
"""The budget that applies if the configured one is too small to name any tool."""

_LOAD_BY_NAME = (
    "You have more tools than are listed. Load all that you need in one call of {search}, by "
    "name. Use a query when no name fits or a group is only counted, and always before you say "
    "that something cannot be done."
)
_LOAD_BY_QUERY = (
    "You have more tools than are listed. Call {search} with a query to load them, and "
    "always before you say that something cannot be done. Groups, with their numbers of tools:"
)
_LAST_LINE_BYTES = len("\nand 1000000 more groups (1000000)")


class Line(NamedTuple):
    """What the catalog says of one group.

    Attributes:
        names: The tools' names with spaces between, or "" if the group is only counted.
        prefix: What was left out from the start of each name, if the same for all.
        about: The user's words on the group.
    """

    size: int
    names: str = ""
    prefix: str = ""
    about: str = ""

    def text(self, label: str) -> str:
        remarks = "; ".join(filter(None, ["" if self.names else str(self.size), self.about]))
        return label + (remarks and f" ({remarks})") + (self.names and f": {self.names}")


class Contents(NamedTuple):
    """All that a catalog tells, apart from its wording. A conversation stores this.

    Attributes:
        lines: Each group's line, by its label.
        omitted: How many groups have no line, and how many tools those have.
    """

    lines: Mapping[str, Line] = {}
    omitted: tuple[int, int] = (0, 0)

    @property
    def has_names(self) -> bool:
        return any(line.names for line in self.lines.values())

    @property
    def size(self) -> int:
        """How many tools it names or counts."""
        return sum(line.size for line in self.lines.values()) + self.omitted[1]

    def text(self, search_name: str) -> str:
        lines = [self.lines[label].text(label) for label in sorted(self.lines)]
        if any(self.omitted):
            lines.append("and {} more groups ({})".format(*self.omitted))
        heading = _LOAD_BY_NAME if self.has_names else _LOAD_BY_QUERY
        return "\n".join([heading.format(search=search_name), *lines]) if lines else ""


class Catalog(NamedTuple):
    contents: Contents
    text: str
    named_labels: frozenset[str]
    """The groups whose tools the text names."""
    named_tools: list[Tool]


def groups_in(inventories: Sequence[Inventory]) -> dict[str, list[Group]]:
    """Return the groups by label. Several scopes may use one label."""
    groups: dict[str, list[Group]] = {}
    for inventory in inventories:
        for label, group in inventory.groups.items():
            groups.setdefault(label, []).append(group)
    return groups


def with_names(line: Line, parts: Sequence[Group]) -> Line:
    prefixes = {prefix for group in parts for prefix in group.prefixes()}
    names = " ".join(group.names() for group in parts)
    return line._replace(names=names, prefix=prefixes.pop() if len(prefixes) == 1 else "")


def words_on_groups(config: PaletteConfig) -> dict[str, str]:
    """Return the user's words on each group, by its normalised name."""
    return {normalized(group): " ".join(text.split()) for group, text in config.groups.items()}


def write_catalog(inventories: Sequence[Inventory], config: PaletteConfig) -> Catalog:
    """Return the catalog of an agent, given the inventory of each of its scopes."""
    groups = groups_in(inventories)
    about = words_on_groups(config)
    sizes = {label: sum(len(each.tools) for each in parts) for label, parts in groups.items()}
    counts = {
        label: Line(sizes[label], about=about.get(normalized(label), "") if about else "")
        for label in sorted(sizes, key=lambda label: (-sizes[label], label))
    }

    may_name = config.max_catalog_bytes >= MIN_BYTES_FOR_NAMES
    heading_bytes = len(_LOAD_BY_NAME.format(search=config.search_name))
    room = (config.max_catalog_bytes if may_name else _BYTES_FOR_COUNTS) - heading_bytes
    spare = room - sum(_bytes_of(*each) for each in counts.items())
    if spare < 0:
        counts = _first_lines(counts, room - _LAST_LINE_BYTES)
    named = _name_smallest_groups(groups, counts, spare) if may_name else {}

    omitted = [sizes[label] for label in sizes if label not in counts]
    contents = Contents(counts | named, (len(omitted), sum(omitted)))
    tools = [tool for label in named for group in groups[label] for tool in group.tools.values()]
    return Catalog(contents, contents.text(config.search_name), frozenset(named), tools)


def _name_smallest_groups(
    groups: dict[str, list[Group]], counts: dict[str, Line], spare_bytes: int
) -> dict[str, Line]:
    """Return lines that name the tools of as many groups as fit, smallest group first.

    Each line replaces the group's line in `counts`, which is ordered largest first.
    """
    lines = {}
    for label in reversed(counts):
        line = with_names(counts[label], groups[label])
        spare_bytes -= _bytes_of(label, line) - _bytes_of(label, counts[label])
        if spare_bytes < 0:
            break
        lines[label] = line
    return lines


def _first_lines(lines: dict[str, Line], max_bytes: int) -> dict[str, Line]:
    """Return the leading lines that fit in `max_bytes`."""
    kept = {}
    for label, line in lines.items():
        max_bytes -= _bytes_of(label, line)
        if max_bytes < 0:
            break
        kept[label] = line
    return kept


def _bytes_of(label: str, line: Line) -> int:
    return len(line.text(label).encode()) + len("\n")
