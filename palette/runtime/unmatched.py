"""Logs the entries of allow and deny lists that match no tool, as each is probably a mistake.

A list is reviewed at its agent's first request, because tools may be registered after the list.
"""

import logging
from collections.abc import Callable
from itertools import chain

from palette.runtime.deny_list import DenyList
from palette.runtime.patterns import Patterns
from palette.runtime.resolve import Resolver
from palette.runtime.restrictions import NameFilter
from palette.runtime.tool import Tool

logger = logging.getLogger("palette")

_MAX_REMEMBERED = 4096
_ADVICE = {
    "allow": "so it allows nothing. Write a registered name exactly, or a pattern with *.",
    "deny": "so it forbids nothing. Write a tool's name, its group, or a pattern with *.",
}


class UnmatchedEntries:
    """Reviews the lists of one runtime. Use it under the runtime's lock."""

    def __init__(self) -> None:
        self._last_match: dict[str, str] = {}
        """The tool that each entry last matched. Trying it first spares a host that restricts an
        agent for each request a scan of all tools."""

    def log(self, resolver: Resolver) -> None:
        for binding in resolver.bindings:
            lists = binding.restriction
            if not isinstance(lists, NameFilter) or lists.is_reviewed:
                continue
            lists.is_reviewed = True
            for kind, patterns in (("allow", lists.allow), ("deny", lists.deny.exact)):
                for entry in sorted(patterns.entries if patterns else ()):
                    if entry != "*" and not self._has_match(resolver, kind, entry):
                        text = "The entry %r of %s= on agent %r matches no tool, %s"
                        logger.warning(text, entry, kind, binding.owner.id, _ADVICE[kind])

    def _has_match(self, resolver: Resolver, kind: str, entry: str) -> bool:
        if resolver.nearest(entry)[0]:
            return True
        likely, _ = resolver.nearest(self._last_match.get(entry, ""))
        tables = resolver.local, *(scope.tools for scope in resolver.scopes)
        tools = chain(filter(None, [likely]), *(table.values() for table in tables))
        match = next(filter(_test_for(kind, entry), tools), None)
        if len(self._last_match) >= _MAX_REMEMBERED:
            self._last_match.clear()
        if match:
            self._last_match[entry] = match.name
        return match is not None


def _test_for(kind: str, entry: str) -> Callable[[Tool], bool]:
    if kind == "allow":
        allowed = Patterns([entry])
        return lambda tool: tool.name in allowed
    denied = DenyList.of([entry])
    return lambda tool: denied.matches(tool.name, tool.group)
