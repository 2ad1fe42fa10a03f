"""An inverted index that grows in place and is summed by numpy."""

import struct
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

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
