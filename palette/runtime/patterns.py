"""Name patterns in which only `*` is special."""

from collections.abc import Iterable


class Patterns:
    """A set of names, given as exact names and `*` patterns. Ask with `name in patterns`."""

    __slots__ = ("_exact", "_is_all", "_wild", "entries")

    def __init__(self, patterns: Iterable[str]) -> None:
        if isinstance(patterns, str):
            raise TypeError(f"Expected a list of names, not one string: write [{patterns!r}].")
        self.entries = unique = frozenset(patterns)
        if not all(isinstance(pattern, str) and pattern for pattern in unique):
            raise ValueError("Each name or pattern must be a non-empty string; '*' matches all.")
        self._exact = frozenset(pattern for pattern in unique if "*" not in pattern)
        self._wild = frozenset(tuple(pattern.split("*")) for pattern in unique - self._exact)
        self._is_all = "*" in unique

    @property
    def finite(self) -> frozenset[str] | None:
        """Every name in the set, or None if a pattern contains `*`."""
        return None if self._wild else self._exact

    def __contains__(self, name: str) -> bool:
        if self._is_all or name in self._exact:
            return True
        return bool(self._wild) and any(_matches(parts, name) for parts in self._wild)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Patterns) and self.entries == other.entries

    def __hash__(self) -> int:
        return hash(self.entries)


def _matches(parts: tuple[str, ...], name: str) -> bool:
    """Match `name` against a pattern that was split at each `*`."""
    # Taking the leftmost match of each part is always right, so unlike a regex it never backtracks.
    start, end = len(parts[0]), len(name) - len(parts[-1])
    if start > end or not name.startswith(parts[0]) or not name.endswith(parts[-1]):
        return False
    for part in parts[1:-1]:
        found = name.find(part, start, end)
        if found < 0:
            return False
        start = found + len(part)
    return True
