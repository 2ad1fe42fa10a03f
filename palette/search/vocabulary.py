"""Finds the indexed words that a query's word may stand for: prefixes, typos and synonyms.

Two tables avoid a scan of all words. One maps the first few letters of a stem to its words. The
other maps each spelling with one letter deleted to its words, because two words that are one typo
apart have such a deletion in common. Synonyms come from a fixed list of verbs.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter, itemgetter

from palette.search.text import Word, words

# The verbs on each line are synonyms.
_OPERATIONS = """
    create add make new insert generate
    get fetch retrieve read obtain
    get show display view see
    list enumerate show
    search find lookup look query locate
    update edit modify change set
    delete remove erase drop clear
    run execute launch start invoke
    stop cancel abort terminate kill
    send post submit
    save write store
    copy duplicate clone
    calculate compute
    check verify validate
"""

SYNONYMS: dict[str, set[str]] = {}
"""Maps a stem to the other stems on its lines of `_OPERATIONS`."""

for _line in _OPERATIONS.splitlines():
    _stems = {word.stem for word in words(_line)}
    for _stem in _stems:
        SYNONYMS.setdefault(_stem, set()).update(_stems - {_stem})


# The weight of each kind of guess, where the exact word has weight 1.
_TYPO = 0.7
_PREFIX = 0.6
_SYNONYM = 0.4
_BESIDE_EXACT = 0.5  # multiplies `_PREFIX` if some tool has the exact word too

_MIN_PREFIX = 3
_MIN_ROOT = 5
_MIN_TYPO = 4
_MAX_GUESSES = 8

_STEM = attrgetter("stem")


class Vocabulary:
    """The words of one index, kept so that their prefixes and typos are quick to find."""

    def __init__(self) -> None:
        self._uses: Counter[Word] = Counter()
        self._by_start: dict[str, set[Word]] = {}
        self._by_deletion: dict[str, set[Word]] = {}

    def add(self, words: Iterable[Word]) -> None:
        for word in words:
            if word not in self._uses:
                for table, key in self._entries(word):
                    table.setdefault(key, set()).add(word)
            self._uses[word] += 1

    def remove(self, words: Iterable[Word]) -> None:
        for word in words:
            self._uses[word] -= 1
            if not self._uses[word]:
                del self._uses[word]
                for table, key in self._entries(word):
                    table[key].remove(word)
                    if not table[key]:
                        del table[key]

    def _entries(self, word: Word) -> list[tuple[dict[str, set[Word]], str]]:
        if not word.spelling.isalpha():
            return []
        starts = {word.stem[:length] for length in range(_MIN_PREFIX, _MIN_ROOT + 1)}
        return [
            *((self._by_start, key) for key in starts),
            *((self._by_deletion, key) for key in _deletions(word.spelling)),
        ]

    def relatives(self, stem: str) -> set[str]:
        """Return the stems that abbreviate `stem`, extend it, or share a root with it."""
        root, short = stem[:_MIN_ROOT], stem[: _MIN_PREFIX + 1]
        found = {*map(_STEM, self._by_start.get(root, ()))}
        if short in map(_STEM, self._by_start.get(short, ())):
            found.add(short)
        return found

    def one_typo_from(self, spelling: str) -> set[str]:
        """Return the stems of the words that are one typo away from `spelling`."""
        near = [word for key in _deletions(spelling) for word in self._by_deletion.get(key, ())]
        return {word.stem for word in near if _is_typo(spelling, word.spelling)}


def meanings(word: Word, vocabularies: Sequence[Vocabulary]) -> list[tuple[str, float]]:
    """Return other stems that `word` may stand for, each with its likelihood."""
    stem = word.stem
    relatives: set[str] = set()
    for vocabulary in vocabularies:
        relatives |= vocabulary.relatives(stem)
    known = stem in relatives
    relatives.discard(stem)
    scale = _PREFIX * (_BESIDE_EXACT if known else 1)
    guesses = {other: scale * _prefix_similarity(stem, other) for other in relatives}
    if not known:
        for vocabulary in vocabularies:
            guesses |= dict.fromkeys(vocabulary.one_typo_from(word.spelling), _TYPO)
    guesses |= dict.fromkeys(SYNONYMS.get(stem, ()), _SYNONYM)
    guesses.pop(stem, None)
    by_stem = sorted(guesses.items())
    return sorted(by_stem, key=itemgetter(1), reverse=True)[:_MAX_GUESSES]


def _prefix_similarity(stem: str, other: str) -> float:
    return math.sqrt(_shared_start(stem, other) / max(len(stem), len(other)))


def _shared_start(one: str, other: str) -> int:
    """Return the length of the common prefix."""
    if other.startswith(one):
        return len(one)
    for at, (a, b) in enumerate(zip(one, other, strict=False)):
        if a != b:
            return at
    return len(other)


def _deletions(spelling: str) -> set[str]:
    """Return the spelling itself, and each variant with one letter deleted, never the first."""
    if len(spelling) < _MIN_TYPO:
        return {spelling}
    return {spelling[:i] + spelling[i + 1 :] for i in range(1, len(spelling) + 1)}


def _is_typo(typed: str, meant: str) -> bool:
    """Return whether one dropped, added, swapped or wrong letter turns `meant` into `typed`."""
    at = _shared_start(typed, meant)
    rest, wanted = typed[at:], meant[at:]
    is_dropped_or_swapped = rest == wanted[1:] or rest == wanted[1::-1] + wanted[2:]
    if is_dropped_or_swapped:
        return len(typed) >= _MIN_TYPO
    # In a short word, an added or wrong letter more often makes another real word.
    return len(typed) > _MIN_TYPO + 1 and rest[1:] in (wanted, wanted[1:])
