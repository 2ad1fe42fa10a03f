"""The part of a catalogue that some agents may have, so that a ranker skips the rest at once."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

_KEPT_MASKS = 8


class Subset:
    """Names of tools. It never changes, so it keeps their places in each index that asks."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        self._masks: dict[int, Mask] = {}

    def mask(self, version: int, slots: Mapping[str, int], size: int) -> Mask:
        """Mark the slots of these names in one version of an index."""
        if (mask := self._masks.get(version)) is None:
            mask = np.zeros(size, dtype=bool)
            mask[[slots[name] for name in self.names if name in slots]] = True
            if len(self._masks) >= _KEPT_MASKS:
                self._masks = {}
            self._masks[version] = mask
        return mask
