"""The inverted index of one scope's tools, with BM25F weights.

Each tool has a numbered *slot*. For each stem, `Postings` packs the slots and weights of its tools
into bytes, so that numpy can score all tools at once. A tool's weights depend only on its own text,
so adding or removing a tool never reindexes the others.
"""

import struct
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from palette.runtime import Tool
from palette.search.engine import Mask, Subset
from palette.search.fields import fields
from palette.search.text import PARTICLES, Word, words
from palette.search.vocabulary import Vocabulary

_SATURATION = 1.2  # k1 in BM25


class _Field(NamedTuple):
    weight: float
    usual_words: int
    """A constant, not the mean of all tools, so that a new tool changes no other's weights."""
    length_penalty: float  # b in BM25


_NAME = _Field(3.0, 4, 0.5)
_DESCRIPTION = _Field(1.0, 16, 0.4)
_PARAMETERS = _Field(0.6, 30, 0.6)
_HINTS = _Field(1.5, 10, 0.3)


class Document(NamedTuple):
    name: str
    words: tuple[Word, ...]
    """Each distinct word once."""
    phrases: tuple[str, ...]
    """The stems of the name, the description and the parameters, each as a `phrase`."""

    def closeness(self, query: str, stems: set[str]) -> int:
        """Return how closely the tool matches a whole query, given as a `phrase` and as stems.

        The result is 3 if the name has every stem, 2 if the description contains the phrase, 1 if
        the parameters contain it, and otherwise 0.
        """
        name, description, parameters = self.phrases
        if stems.issubset(name.split()):
            return 3
        if query in description:
            return 2
        return 1 if query in parameters else 0


def phrase(text: list[Word]) -> str:
    """Return the stems with a space around each, so that `in` matches only whole stems."""
    return f" {' '.join([word.stem for word in text if not word.alternative])} "


def analyse(tool: Tool) -> tuple[Document, dict[str, float]]:
    """Return a tool's document, and the BM25F weight of each of its stems."""
    texts = [words(text) for text in fields(tool)]
    counts: dict[str, float] = {}
    for text, field in zip(texts, (_NAME, _DESCRIPTION, _PARAMETERS, _HINTS), strict=True):
        length = 1 + field.length_penalty * (len(text) / field.usual_words - 1)
        word_weight = field.weight / length
        # A word counts once in hints, so that repeating it cannot outweigh a word in a name.
        counted = {word.stem: word for word in text}.values() if field is _HINTS else text
        for word in counted:
            if field is _NAME or word.stem not in PARTICLES:
                counts[word.stem] = counts.get(word.stem, 0) + word_weight
    distinct = tuple({word for text in texts for word in text if word.stem in counts})
    weights = {stem: count / (count + _SATURATION) for stem, count in counts.items()}
    return Document(tool.name, distinct, tuple(map(phrase, texts[:3]))), weights


Scores = NDArray[np.float64]

_ENTRY = np.dtype([("slot", "<i4"), ("weight", "<f4")])
_NO_SLOTS = np.empty(0, np.intp)
_FORMAT = struct.Struct("<if")
_pack = _FORMAT.pack
_ENTRY_BYTES = _FORMAT.size


class Postings:
    """For each stem, the slots of the tools that have it, with its weight there."""

    def __init__(self) -> None:
        self._entries: dict[str, bytearray] = {}

    def add(self, slot: int, weights: Mapping[str, float]) -> None:
        for stem, weight in weights.items():
            if stem in self._entries:
                self._entries[stem] += _pack(slot, weight)
            else:
                self._entries[stem] = bytearray(_pack(slot, weight))

    def remove(self, slots: list[int], stems: Iterable[str]) -> None:
        """Remove the entries of `slots`. `stems` must include every stem that they have."""
        # The extra last element stays False, and `mode="clip"` maps every higher slot to it.
        gone = np.zeros(max(slots) + 2, dtype=bool)
        gone[slots] = True
        for stem in stems:
            entries = np.frombuffer(self._entries.pop(stem), _ENTRY)
            kept = entries[~gone.take(entries["slot"], mode="clip")]
            if len(kept):
                self._entries[stem] = bytearray(kept.tobytes())

    def frequency(self, stem: str) -> int:
        return len(self._entries.get(stem, b"")) // _ENTRY_BYTES

    def slots(self, stem: str) -> NDArray[np.int32]:
        return np.frombuffer(bytes(self._entries.get(stem, b"")), _ENTRY)["slot"]

    def weigh(self, factors: Mapping[str, float], slots: int) -> Scores:
        """Return each slot's score: the sum of its weight for each stem times the stem's factor."""
        lists = [self._entries.get(stem, b"") for stem in factors]
        entries = np.frombuffer(b"".join(lists), _ENTRY)
        each = np.array([*factors.values()]).repeat([len(one) // _ENTRY_BYTES for one in lists])
        return np.bincount(entries["slot"], each * entries["weight"], slots)  # type: ignore[return-value]

    def with_all(self, stems: set[str]) -> NDArray[np.intp]:
        """Return the slots that have every one of `stems`."""
        if not stems <= self._entries.keys():
            return _NO_SLOTS
        entries = np.frombuffer(b"".join([self._entries[stem] for stem in stems]), _ENTRY)
        has_all: NDArray[np.bool_] = np.bincount(entries["slot"]) == len(stems)
        return has_all.nonzero()[0]


_versions = count()


class LexicalIndex:
    """One scope's index. A tool's slot is its position in `documents`. Read it under `lock`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.version = next(_versions)
        """A cache key. It is unique across indexes, and changes with every update."""
        self.postings = Postings()
        self.vocabulary = Vocabulary()
        self.documents: list[Document] = []
        self.slots: dict[str, int] = {}
        self.word_weights: dict[tuple[int, ...], dict[Word, list[tuple[str, float]]]] = {}
        """Cached weights of query words, keyed by the versions of all the indexes in a search."""
        self._free: list[int] = []

    def update(self, added: Sequence[Tool], removed: Sequence[str]) -> None:
        with self.lock:
            self.version = next(_versions)
            self.word_weights.clear()
            self._forget({*removed, *(tool.name for tool in added)} & self.slots.keys())
            for tool in added:
                document, weights = analyse(tool)
                slot = self._free.pop() if self._free else len(self.documents)
                self.documents[slot : slot + 1] = [document]
                self.slots[tool.name] = slot
                self.postings.add(slot, weights)
                self.vocabulary.add(document.words)

    def mask(self, among: Sequence[Subset]) -> Mask:
        """Return a mask of the slots in any of these subsets. The caller holds `lock`."""
        masks = [each.mask(self.version, self.slots, len(self.documents)) for each in among]
        return reduce(np.logical_or, masks)

    def mentioning(self, stem: str, among: Sequence[Subset]) -> Iterator[str]:
        """Return the names of the tools in these subsets that have this stem."""
        with self.lock:
            documents, slots = self.documents, self.postings.slots(stem)
            slots = slots[self.mask(among)[slots]]
        return (documents[slot].name for slot in slots)

    def stems_of(self, name: str) -> set[str]:
        """Return the stems in a tool's text, or an empty set if the tool is not in the index."""
        with self.lock:
            words = self.documents[self.slots[name]].words if name in self.slots else ()
        return {word.stem for word in words}

    def close(self) -> None:
        """Do nothing, as the index holds only memory."""

    def _forget(self, names: set[str]) -> None:
        if not names:
            return
        slots = [self.slots.pop(name) for name in names]
        used = [word for slot in slots for word in self.documents[slot].words]
        self.postings.remove(slots, {word.stem for word in used})
        self.vocabulary.remove(used)
        self._free += slots
        # Running searches still read the old list, so freed slots must be reused only in a copy.
        self.documents = self.documents.copy()
