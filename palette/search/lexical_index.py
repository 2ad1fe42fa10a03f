"""The words of one scope's tools."""

import threading
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import count

import numpy as np

from palette.runtime import Tool
from palette.search.document import Document, analyse
from palette.search.postings import Postings
from palette.search.subset import Mask, Subset
from palette.search.text import Word
from palette.search.vocabulary import Vocabulary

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
