"""A surveyed point, against which a later capture shows how far the table is from where it was."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from ...common.arrays import Array
from .differences import blind_rows, differences
from .features import TINY, Band, Features, squared
from .local_fit import solve, wavelength_mm
from .room_drift import RoomDrift

CHANGED = 4.0  # a mismatch above this is a changed room or a far slip, not drift
STENCIL_STEP = 1 / 24  # wavelengths
CAPTURES = 8  # to average at each visit: once drift is discounted, noise is what limits the precision
SIGMAS_TO_CLEAR = 3.0
SIGMAS_TO_BLAME = 5.0


def stencil_mm(carrier_hz: float) -> Array:
    """(points, 2) offsets to survey. The point itself comes first and last, so steady drift cancels."""
    return np.array([[0, 0], [1, 0], [0, 1], [0, 0]]) * round(STENCIL_STEP * wavelength_mm(carrier_hz), 2)


def average(csi: Array, frequencies_hz: Array | None = None) -> Array:
    """The mean of (captures, antennas, subcarriers) at one place, with the phase and timing of the first."""
    untilting = Band.of(csi, frequencies_hz).untilting(csi)
    level = csi * (untilting * untilting[0].conj())[:, None]
    turns = np.exp(-1j * np.angle(np.vecdot(level[0], level).sum(1)))
    return (level * turns[:, None, None]).mean(0)


@dataclass(frozen=True)
class Comparison:
    displacement_mm: Array  # (2,): where the table is, from the surveyed point
    sigma_mm: float  # per axis, at most; inf where the CSI says nothing about position
    mismatch: float  # about 1 or less if only the position differs, and by little; see CHANGED
    antenna_gains: Array  # complex (antennas,): the capture over the survey, without their common phase
    antenna_energy: Array  # (antennas,): how much each gain is worth
    change: Array  # for RoomDrift.learn, if the table proves to have been in place


@dataclass(frozen=True)
class Fingerprint:
    survey: Features
    offsets_mm: Array
    carrier_hz: float
    band: Band

    @classmethod
    def fit(
        cls, csi: Array, offsets_mm: Array, carrier_hz: float, frequencies_hz: Array | None = None
    ) -> Self:
        """From (points, antennas, subcarriers) taken at (points, 2) offsets, of which the first is (0, 0)."""
        band = Band.of(csi, frequencies_hz)
        return cls(band.features(csi), np.asarray(offsets_mm, float), carrier_hz, band)

    def compare(self, csi: Array, drift: RoomDrift | None = None) -> Comparison:
        """Of (antennas, subcarriers), whatever each antenna's gain and the radio's phase and timing."""
        now, then = self.band.features(csi[None]), self.survey[0]
        overlap = (then.unit.conj() * now.unit[0]).sum(0)
        gains = overlap * np.sqrt(now.energy[0] / (then.energy + TINY))
        # The drift's patterns hold for the antenna phases of the survey.
        now = Features(now.unit * np.exp(-1j * np.angle(overlap)), now.energy, now.noise)
        drift = drift or RoomDrift()
        everything = np.arange(len(self.survey))[None]
        found = differences(now, self.survey, everything, self.band, drift.patterns(self.band))
        fit = solve(found, self.offsets_mm[None], everything >= 0, self.carrier_hz, drift=drift.left)
        rows, _ = blind_rows(now, self.survey[everything], everything >= 0, self.band)
        change = np.stack([now.unit[0], np.tensordot(fit.weights[0], rows[0, :-1], 1)]).astype(np.complex64)
        empty = not now.energy.any() or not then.energy.any()
        return Comparison(
            fit.displacement_mm[0],
            float(fit.sigma_mm[0]),
            math.inf if empty else float(fit.mismatch[0]),
            gains * np.exp(-1j * np.angle(gains @ then.energy)),
            then.energy / (then.energy.sum() + TINY),
            change,
        )


@dataclass(frozen=True)
class Slip:
    """What visits to several references say about one table."""

    displacement_mm: Array  # (2,)
    sigma_mm: float

    @classmethod
    def of(cls, comparisons: Sequence[Comparison]) -> Self:
        """The references must differ, by half a wavelength or more: drift repeats itself at one."""
        weights = np.array([1 / max(found.sigma_mm, 1e-3) ** 2 for found in comparisons])
        if not weights.any():
            return cls(np.zeros(2), math.inf)
        displacements_mm = [found.displacement_mm for found in comparisons]
        return cls(np.average(displacements_mm, 0, weights), float(weights.sum() ** -0.5))

    def verdict(self, smallest_mm: float = 0.5) -> Literal["in place", "slipped", "unsure"]:
        """In place if a slip of `smallest_mm` is ruled out. If unsure, visit one more reference."""
        size_mm = math.hypot(*self.displacement_mm)
        if size_mm > max(0.6 * smallest_mm, SIGMAS_TO_BLAME * self.sigma_mm):
            return "slipped"
        return "in place" if self.largest_mm() < smallest_mm else "unsure"

    def largest_mm(self) -> float:
        """The largest slip that these visits leave possible."""
        return math.hypot(*self.displacement_mm) + SIGMAS_TO_CLEAR * self.sigma_mm


def antenna_corrections(comparisons: Sequence[Comparison]) -> Array:
    """Complex (antennas,) by which to multiply an epoch's CSI to give it the survey's antenna gains.

    The comparisons may be of any tables and references. A dead antenna gets 1.
    """
    gains = np.array([found.antenna_gains for found in comparisons])
    weights = np.array([found.antenna_energy for found in comparisons])
    turns = np.exp(-1j * np.angle((weights * weights[0] * gains * gains[0].conj()).sum(1)))
    mean = (weights * gains * turns[:, None]).sum(0) / (weights.sum(0) + TINY)
    alive = squared(mean) > 1e-3 * np.median(squared(mean))
    return np.divide(1, mean, out=np.ones_like(mean), where=alive).astype(np.complex64)


def channel_change(first: Array, second: Array) -> float:
    """The share of the power in which two (antennas, subcarriers) differ, noise and antenna gains apart."""
    band = Band.even(first.shape[-1])
    both = band.features(np.stack([first, second]))
    found = differences(both[:1], both, np.array([[1]]), band)
    return max(0.0, float(found.gram[0, 0, 0] - found.own_noise[0] - found.noise[0, 0]))
