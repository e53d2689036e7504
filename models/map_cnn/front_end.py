"""CSI reduced to about a hundred complex numbers, free of the radio's gain and timing offset.

A room fills only a few shapes across the band, and the array sees only so many directions. Both sets are
learned from the training samples. Weak directions are raised towards the strong ones, or the direct path,
which changes slowly from place to place, would hide the echoes that tell places apart.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.features import Band, squared
from ..core.card import Card
from ..core.sample_pool import Pool, some_of

LEAST_SHAPE_SHARE = 2e-4
MOST_SHAPES = 8  # more with few antennas, up to VALUES in all
VALUES = 512
FEATURES = 112
SPARE_DIRECTIONS = 16
FIT_BYTES = 100 * 2**20


def unit(values: Array) -> Array:
    """Each sample scaled to length 1. One that is empty or not finite comes out as zeros."""
    flat = values.reshape(len(values), np.prod(values.shape[1:], dtype=int))
    with np.errstate(all="ignore"):
        scale = 1 / np.sqrt(np.vecdot(flat, flat).real)
        scaled = flat * scale[:, None]
    scaled[~(np.isfinite(scale) & (scale > 0))] = 0
    return scaled.reshape(values.shape)


def principal(rows: Array, count: int) -> tuple[Array, Array]:
    """The strongest directions (columns, count) of complex rows, and their shares of the energy."""
    count = min(count, *rows.shape)
    sketch = (
        np.random.default_rng(0).normal(size=(rows.shape[1], count + SPARE_DIRECTIONS)).astype(rows.dtype)
    )
    for _ in range(3):
        sketch = np.linalg.qr(((rows @ sketch).conj().T @ rows).conj().T)[0]
    seen = (rows @ sketch).astype(complex)
    energies, axes = np.linalg.eigh(seen.conj().T @ seen)
    directions = sketch @ axes[:, ::-1][:, :count]
    # Their phases are free. Hosts that train together must choose the same.
    directions *= np.exp(-1j * np.angle(directions.sum(axis=0)))
    return directions.astype(np.complex64), energies[::-1][:count].clip(0) / (squared(rows).sum() or 1)


@dataclass(frozen=True)
class FrontEnd:
    frequencies_hz: Array
    basis: Array  # complex (subcarriers, shapes)
    mixing: Array  # complex (antennas x shapes, features)

    @classmethod
    def fit(cls, csi: Array, frequencies_hz: Array, floor: float | None) -> "FrontEnd":
        """Directions with more than the share `floor` of the energy are levelled; with None, none are."""
        _, antennas, subcarriers = csi.shape
        with np.errstate(invalid="ignore"):
            aligned = unit(csi * Band(frequencies_hz).untilting(csi)[:, None])
        responses = aligned.reshape(-1, subcarriers)
        basis, shares = principal(
            responses[:: len(responses) // 20_000 | 1], max(MOST_SHAPES, VALUES // antennas)
        )
        basis = basis[:, : max(1, int((shares > LEAST_SHAPE_SHARE).sum()))]
        mixing, shares = principal(unit(aligned @ basis).reshape(len(csi), -1), FEATURES)
        if floor is not None:
            mixing = (mixing / np.sqrt(shares + floor)).astype(np.complex64)
        return cls(frequencies_hz, basis, mixing)

    @cached_property
    def _band(self) -> Band:
        return Band(self.frequencies_hz)

    def shapes(self, csi: Array) -> Array:
        """(samples, antennas, subcarriers) to (samples, antennas, shapes), of length 1."""
        with np.errstate(invalid="ignore", over="ignore"):
            return unit(csi @ (self._band.untilting(csi)[:, :, None] * self.basis))

    def features(self, shapes: Array) -> Array:
        """complex64 (samples, features), of length 1. A common phase remains, which no later step sees."""
        return unit(shapes.reshape(len(shapes), len(self.mixing)) @ self.mixing)

    def arrays(self) -> dict[str, Array]:
        return {"frequencies_hz": self.frequencies_hz, "basis": self.basis, "mixing": self.mixing}


def fit_front_end(card: Card, pool: Pool, rows: Array, floor: float | None) -> FrontEnd:
    csi = card.chosen(pool.csi(some_of(rows, max(64, FIT_BYTES // (8 * card.shape[0] * card.shape[1])))))
    return FrontEnd.fit(csi, card.chosen_frequencies_hz(pool.datasets[0].setup), floor)
