"""A band in fewer values, with less noise.

A room's echoes fill few of the delays that the subcarriers can tell apart. The shapes across the band that
stand out of the noise hold all of them. These are mixed so that a small delay only turns the phase of each,
as it does with a subcarrier.
"""

from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ..dsp.features import MIN_SUBCARRIERS_FOR_NOISE, TINY

MOST_SUBCARRIERS = 1024  # finding the shapes costs their cube
RESPONSES_PER_SUBCARRIER = 10  # with fewer, noise cannot be told from a weak echo
PLENTY = 100  # responses for each subcarrier
ABOVE_NOISE = 2  # times the power of the weakest shapes
MOST_DROPPED = 0.3  # of the power; if weak shapes hold more, they may well be echoes


@dataclass(frozen=True)
class Tones:
    offsets: Array  # (tones,): where each lies in the band, from -0.5 to 0.5
    basis: Array | None = None  # (subcarriers, tones), orthonormal; None if the tones are the subcarriers
    lost: float = 0  # the share of the channel's power that the basis leaves out

    @classmethod
    def of(cls, csi: Array, frequencies_hz: Array) -> "Tones":
        """From examples, (samples, antennas, subcarriers)."""
        count, span_hz = len(frequencies_hz), np.ptp(frequencies_hz) or 1
        offsets = ((frequencies_hz - frequencies_hz.mean()) / span_hz).astype(np.float32)
        responses = csi.reshape(-1, count)
        enough = len(responses) >= RESPONSES_PER_SUBCARRIER * count
        if not (enough and MIN_SUBCARRIERS_FOR_NOISE <= count <= MOST_SUBCARRIERS):
            return cls(offsets)
        responses = csi[:: len(responses) // (PLENTY * count) or 1].reshape(-1, count)
        powers, shapes = np.linalg.eigh((responses.conj().T @ responses).astype(complex))
        powers = powers.clip(min=0) / (powers.sum() + TINY)
        noise = float(np.quantile(powers, 0.4))
        weak = powers <= max(ABOVE_NOISE * noise, 1e-7)
        if weak.all() or powers[weak].sum() > MOST_DROPPED:
            return cls(offsets)
        strong = shapes[:, ~weak]
        places, mixing = np.linalg.eigh((strong.conj().T * offsets) @ strong)
        lost = max(float(powers[weak].sum() - weak.sum() * np.median(powers[weak])), 0)
        return cls(places.astype(np.float32), (strong @ mixing).astype(np.complex64), lost)

    def compact(self, csi: Array) -> Array:
        """(..., subcarriers) to (..., tones)."""
        return csi if self.basis is None else _along_last(csi, self.basis)

    def expand(self, values: Array) -> Array:
        return values if self.basis is None else _along_last(values, self.basis.conj().T)


def _along_last(values: Array, matrix: Array) -> Array:
    """As one large product, which is several times as fast as many small ones."""
    return (values.reshape(-1, len(matrix)) @ matrix).reshape(*values.shape[:-1], -1)
