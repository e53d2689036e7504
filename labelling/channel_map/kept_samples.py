"""A table's samples in the map's tones. Neighbourhoods overlap, so those that were read last are kept."""

from collections.abc import Callable

import numpy as np

from ...common.arrays import Array
from ..dsp.features import Band
from .clocks import parts
from .tones import Tones

Reader = Callable[[Array], Array]  # gives the CSI of the samples with these indices
KEPT_BYTES = 50_000_000
READ_AT_ONCE = 48  # so few stay in the processor's cache


class KeptSamples:
    def __init__(self, read: Reader, band: Band, tones: Tones, *, untilt: bool) -> None:
        """`untilt` takes each sample's mean delay out."""
        self._read, self._band, self._tones, self._untilt = read, band, tones, untilt
        self._kept: dict[int, Array] = {}

    def read(self, indices: Array) -> tuple[Array, Array]:
        """Those of these samples that hold a channel, and their values (samples, antennas, tones)."""
        kept, wanted = self._kept, indices.tolist()
        new = np.array([index for index in wanted if index not in kept], int)
        for start in range(0, len(new), READ_AT_ONCE):
            part = new[start : start + READ_AT_ONCE]
            kept.update(zip(part.tolist(), self._values(self._read(part)), strict=True))
        values = np.array([kept[index] for index in wanted])
        for index in list(kept)[: max(len(kept) - KEPT_BYTES // values[0].nbytes, 0)]:
            del kept[index]
        largest = np.abs(parts(values)).max(1)
        usable = np.isfinite(largest) & (largest > 0)
        return (indices, values) if usable.all() else (indices[usable], values[usable])

    def _values(self, csi: Array) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            return self._tones.compact(
                self._band.untilted(csi) if self._untilt or not self._band.has_phase else csi
            )
