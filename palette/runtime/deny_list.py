"""Matches a deny list against tools, under every name by which a model could mean them.

People copy names from the catalog and from transcripts, so an entry may be `crm.drop_lead`,
`dropLead` or the group `crm`. An allow list stays exact, as a loose one would allow too much.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from palette.runtime.names import (
    LoosePatterns,
    group_spellings,
    normalized,
    spellings,
    without_namespace,
)
from palette.runtime.patterns import Patterns


@dataclass(frozen=True, slots=True)
class DenyList:
    """The entries of `restrict(deny=...)`. Lists with the same entries are equal."""

    exact: Patterns
    spelled: frozenset[str]
    patterns: LoosePatterns

    @classmethod
    def of(cls, entries: Iterable[str]) -> Self:
        exact = Patterns(entries)
        names = [without_namespace(entry) for entry in exact.entries if "*" not in entry]
        patterns = [entry for entry in exact.entries if "*" in entry]
        return cls(exact, frozenset(map(normalized, names)) - {""}, LoosePatterns.of(patterns))

    def matches(self, name: str, group: str | None) -> bool:
        if name in self.exact or self.patterns.match(name, group):
            return True
        return bool(self.spelled) and not (
            self.spelled.isdisjoint(spellings(name, group))
            and self.spelled.isdisjoint(group_spellings(name, group))
        )
