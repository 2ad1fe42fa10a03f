"""What a conversation needs to know of its agent's tools, beyond the palette's public methods."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from palette.manager.catalog import Contents, Line, with_names, words_on_groups
from palette.manager.config import TOOL_SEARCH
from palette.manager.palette import Palette
from palette.manager.search.naming import find_named
from palette.manager.search.request import MAX_NAMES, request_in
from palette.manager.search.selection import declared_size
from palette.manager.view import View
from palette.runtime import MAX_NAME_CHARS, Agent, normalized


class Difference(NamedTuple):
    """How an agent's deferred tools differ from a catalog.

    Attributes:
        new: The tools that the catalog lacks, or a count of them for a group that it only counts.
        removed: The tools that it names, and that are no longer registered.
        is_outdated: Whether it names or counts a tool that the agent no longer has, for any reason.
    """

    new: list[str]
    removed: list[str]
    is_outdated: bool


class Briefing:
    """Answers for one agent. If it is disposed or the palette is not loaded, nothing is hidden."""

    def __init__(self, palette: Palette, agent: Agent) -> None:
        self._palette, self._runtime, self._agent = palette, palette.runtime, agent

    def contents(self) -> Contents:
        """Return what the agent's catalog would tell now."""
        with self._runtime.batch():
            return view.catalog().contents if (view := self._view()) else Contents()

    def has_hidden_tools(self) -> bool:
        with self._runtime.batch():
            return bool((view := self._view()) and view.counts()[1])

    def not_worth_hiding(self) -> list[str]:
        """Return all the hidden tools if they fit in `hide_above_bytes`, and otherwise none."""
        with self._runtime.batch():
            limit = self._palette.config.hide_above_bytes
            hidden = self._palette.hidden(self._agent) if limit and self._view() else []
        is_over = any(size > limit for size in accumulate(map(declared_size, hidden)))
        return [] if is_over else [tool.name for tool in hidden]

    def is_removed(self, name: str) -> bool:
        """Tell whether a tool is no longer registered, and would not be forbidden if it were."""
        with self._runtime.batch():
            return bool((view := self._view()) and view.is_removed(name))

    def tool_meant_by(self, name: str) -> str:
        """Return the tool that a name in the catalog's spelling stands for, or else the name."""
        with self._runtime.batch():
            view = self._view()
            meant = view.meant_by(name[:MAX_NAME_CHARS]) if view else []
            if view and len(meant) > 1:
                meant = [*filter(view.is_visible, meant)]
            return meant[0] if len(meant) == 1 else name

    def named_in_search(self, arguments: Mapping[str, Any]) -> list[str]:
        """Return the hidden tools that a search with these arguments would load by their names."""
        with self._runtime.batch():
            view, search = self._view(), self._runtime.get(TOOL_SEARCH)
            request = request_in(search, arguments) if search else None
            if not (view and request and request.unlock) or len(request.names) > MAX_NAMES:
                return []
            if len(request.query) > view.config.max_query_chars:
                return []
            return [name for name in find_named(view, request).tools if not view.is_visible(name)]

    def still_true(self, stored: Contents) -> Contents | None:
        """Return a stored catalog, unless it names or counts a tool that the agent no longer has.

        A chat UI sends stored records back, so none of their text is taken on trust: each word of
        the result is a name that the agent has today, or comes from the settings.
        """
        with self._runtime.batch():
            view = self._view()
            if view is None or self.difference(stored).is_outdated:
                return None
            today = view.catalog().contents
            if today == stored:
                return today
            if stored.size > today.size or stored.lines.keys() - view.groups().keys():
                return None
            limit = max(view.config.max_catalog_bytes, len(view.catalog().text))
            if not _adds_up(stored) or len(stored.text(view.config.search_name)) > limit:
                return None
            about = words_on_groups(view.config)
        lines = {
            label: line._replace(
                names=" ".join(line.names.split()), about=about.get(normalized(label), "")
            )
            for label, line in stored.lines.items()
        }
        return stored._replace(lines=lines)

    def difference(self, known: Contents) -> Difference:
        with self._runtime.batch():
            view = self._view()
            if view is None or view.catalog().contents == known:
                return Difference([], [], is_outdated=view is None and bool(known.lines))
            groups, new, lost, is_outdated = view.groups(), list[str](), list[str](), False
            for label in sorted(groups.keys() | known.lines.keys()):
                parts = groups.get(label, [])
                now = with_names(Line(sum(len(each.tools) for each in parts)), parts)
                before = known.lines.get(label)
                if before is None:  # if the catalog omits groups, this may be one of them
                    new += [] if any(known.omitted) else _full_names(now)
                elif before.names:
                    new += sorted(_full_names(now) - _full_names(before))
                    lost += sorted(_full_names(before) - _full_names(now))
                elif now.size > before.size:
                    new.append(f"{now.size - before.size} in {label}")
                else:
                    is_outdated = is_outdated or now.size < before.size
            return Difference(
                sorted(new), [*filter(view.is_removed, lost)], is_outdated or bool(lost)
            )

    def _view(self) -> View | None:
        is_active = self._palette.loaded and self._agent.alive
        return self._palette._view(self._agent) if is_active else None  # noqa: SLF001


def _adds_up(contents: Contents) -> bool:
    """Tell whether each count is possible, and equals the number of names where there are any."""
    return min(contents.omitted) >= 0 and all(
        line.size > 0 and len(line.names.split()) in (0, line.size)
        for line in contents.lines.values()
    )


def _full_names(line: Line) -> set[str]:
    return {line.prefix + name for name in line.names.split()}
