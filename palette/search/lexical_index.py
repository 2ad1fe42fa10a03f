"""The words of one scope's tools: each tool's BM25F weights, and an inverted index of them."""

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

_SATURATION = 1.2


class _Field(NamedTuple):
    weight: float
    usual_words: int
    """Fixed, not the catalogue's mean, so that a new tool changes no other tool's weights."""
    length_penalty: float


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
        """3 if the name holds every stem of the phrase, 2 or 1 if a later field holds it whole."""
        name, description, parameters = self.phrases
        if stems.issubset(name.split()):
            return 3
        return 2 if query in description else 1 if query in parameters else 0


def phrase(text: list[Word]) -> str:
    return f" {' '.join([word.stem for word in text if not word.alternative])} "


def analyse(tool: Tool) -> tuple[Document, dict[str, float]]:
    texts = [words(text) for text in fields(tool)]
    counts: dict[str, float] = {}
    for text, field in zip(texts, (_NAME, _DESCRIPTION, _PARAMETERS, _HINTS), strict=True):
        length = 1 + field.length_penalty * (len(text) / field.usual_words - 1)
        each = field.weight / length
        # A word counts once in hints, so that no repeating lifts it above a word of a name.
        for word in {word.stem: word for word in text}.values() if field is _HINTS else text:
            if field is _NAME or word.stem not in PARTICLES:
                counts[word.stem] = counts.get(word.stem, 0) + each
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
        """Forget `slots`, whose stems are all among `stems`."""
        gone = np.zeros(max(slots) + 2, dtype=bool)
        gone[slots] = True
        for stem in stems:
            entries = np.frombuffer(self._entries.pop(stem), _ENTRY)
            if len(kept := entries[~gone.take(entries["slot"], mode="clip")]):
                self._entries[stem] = bytearray(kept.tobytes())

    def frequency(self, stem: str) -> int:
        return len(self._entries.get(stem, b"")) // _ENTRY_BYTES

    def slots(self, stem: str) -> NDArray[np.int32]:
        return np.frombuffer(bytes(self._entries.get(stem, b"")), _ENTRY)["slot"]

    def weigh(self, factors: Mapping[str, float], slots: int) -> Scores:
        """For each slot, the sum of its weights for these stems, each times its factor."""
        lists = [self._entries.get(stem, b"") for stem in factors]
        entries = np.frombuffer(b"".join(lists), _ENTRY)
        each = np.array([*factors.values()]).repeat([len(one) // _ENTRY_BYTES for one in lists])
        return np.bincount(entries["slot"], each * entries["weight"], slots)  # type: ignore[return-value]

    def with_all(self, stems: set[str]) -> NDArray[np.intp]:
        """The slots that have every one of `stems`."""
        if not stems <= self._entries.keys():
            return _NO_SLOTS
        entries = np.frombuffer(b"".join([self._entries[stem] for stem in stems]), _ENTRY)
        has_all: NDArray[np.bool_] = np.bincount(entries["slot"]) == len(stems)
        return has_all.nonzero()[0]


_versions = count()


class LexicalIndex:
    """Each tool has a slot, which is its place in `documents`. Read it under `lock`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.version = next(_versions)
        """No other index, and no other state of this one, has the same."""
        self.postings = Postings()
        self.vocabulary = Vocabulary()
        self.documents: list[Document] = []
        self.slots: dict[str, int] = {}
        self.word_weights: dict[tuple[int, ...], dict[Word, list[tuple[str, float]]]] = {}
        """What query words are worth, by the versions of the indexes searched with this one."""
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
        """Mark the slots of the tools in any of these subsets. The caller holds `lock`."""
        masks = [each.mask(self.version, self.slots, len(self.documents)) for each in among]
        return reduce(np.logical_or, masks)

    def mentioning(self, stem: str, among: Sequence[Subset]) -> Iterator[str]:
        """The names of the tools in these subsets that have this stem."""
        with self.lock:
            documents, slots = self.documents, self.postings.slots(stem)
            slots = slots[self.mask(among)[slots]]
        return (documents[slot].name for slot in slots)

    def stems_of(self, name: str) -> set[str]:
        """Return the stems in a tool's text, or none if the tool is not here."""
        with self.lock:
            words = self.documents[self.slots[name]].words if name in self.slots else ()
        return {word.stem for word in words}

    def close(self) -> None:
        """It holds nothing but memory."""

    def _forget(self, names: set[str]) -> None:
        if not names:
            return
        slots = [self.slots.pop(name) for name in names]
        used = [word for slot in slots for word in self.documents[slot].words]
        self.postings.remove(slots, {word.stem for word in used})
        self.vocabulary.remove(used)
        self._free += slots
        # Searches under way still read the old list, in which no slot changes hands.
        self.documents = self.documents.copy()
