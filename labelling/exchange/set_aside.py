"""Imported samples that cannot be used. They are stored as rejected, each with its reason."""

import numpy as np
from numpy.typing import ArrayLike

from ...common.arrays import Array
from .source import FARTHEST_MM, ImportSource


class SetAside:
    """For each sample, the first reason that was found to set it aside."""

    def __init__(self, source: ImportSource) -> None:
        self._reasons = [""]
        self.codes = np.zeros(len(source.labels), np.uint8)
        for reason, mask in source.set_aside.items():
            self.add(reason, mask)
        self.add("no position", ~(np.abs(source.labels["position_mm"]) < FARTHEST_MM).all(axis=1))

    def add(self, reason: str, mask: ArrayLike, first_row: int = 0) -> None:
        if reason not in self._reasons:
            self._reasons.append(reason)
        own = self.codes[first_row : first_row + np.size(mask)]
        own[np.logical_and(mask, own == 0)] = self._reasons.index(reason)

    @property
    def usable(self) -> Array:
        return self.codes == 0

    def reason(self, row: int) -> str:
        return self._reasons[int(self.codes[row])]

    def counts(self) -> dict[str, int]:
        counts = np.bincount(self.codes, minlength=len(self._reasons)).tolist()
        return {
            reason: count for reason, count in zip(self._reasons, counts, strict=True) if reason and count
        }
