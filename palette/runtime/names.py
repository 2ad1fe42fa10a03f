"""Finds the tools that a wrong name may mean."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from palette.runtime.tool import MAX_NAME_CHARS, split_name

_SEPARATORS = re.compile(r"[\W_]+")


def similar_names(wrong: str, names: Iterable[str]) -> list[str]:
    """Return the names that differ by a prefix, case, separators or a typo, closest first."""
    given, wrong = wrong, wrong[:MAX_NAME_CHARS].partition("<|")[0]  # a special token may leak in
    spellings: dict[str, list[str]] = {}
    for name in names:
        server, short = split_name(name)
        for spelling in {_bare(name), _bare(short), _bare(f"{server or ''}{short}")}:
            spellings.setdefault(spelling, []).append(name)
    whole, last = _bare(wrong), _bare(re.split(r"__|[./:]", wrong)[-1])
    # Only those that begin alike, as comparing with every name takes long.
    alike = [spelling for spelling in spellings if spelling[:2] == whole[:2]]
    close = [whole, last, *get_close_matches(whole, alike, n=10, cutoff=0.88)]
    found = dict.fromkeys(name for each in close if each for name in spellings.get(each, ()))
    return [name for name in found if name != given]


def _bare(name: str) -> str:
    return _SEPARATORS.sub("", name).lower()
