"""A reference point's stored CSI, against which a later capture shows how far the table is from it.

Echoes give each antenna's response a shape across the band, and a move of a millimetre changes that shape.
CSI from the point and from a step along each axis gives the direction of those changes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from ...common.arrays import Array
from .differences import blind_rows, differences
from .features import TINY, AntennaSets, Band, Features, squared
from .local_fit import Fit, solve, wavelength_mm
from .room_drift import PATTERNS, RoomDrift

CHANGED = 4.0  # a mismatch above this is a changed room or a far slip, not drift
STENCIL_STEP = 1 / 24  # wavelengths
CAPTURES = 8  # to average at each visit: once drift is discounted, noise is what limits the precision
MOST_CHANCE = 0.4  # of the slopes that may be noise, where too few tones show the noise itself
SPARE_VALUES = 6  # real ones beyond the axes; with fewer, the fit has nothing by which to judge its own error
SIGMAS_FOR_95 = 2.45  # in two dimensions
SIGMAS_TO_CLEAR = 3.0
SIGMAS_TO_BLAME = 5.0
MOST_SEEN = 0.75  # of a limit: backlash may add to a slip in full, and creep goes on


def stencil_mm(carrier_hz: float, axes: int = 2) -> Array:
    """(points, axes) offsets to measure at. The point itself is first and last, so steady drift cancels."""
    return np.eye(axes + 2, axes, -1) * round(STENCIL_STEP * wavelength_mm(carrier_hz), 2)


def average(csi: Array, band: Band | Array | None = None) -> Array:
    """The mean of (captures, antennas, subcarriers) at one place, with the phase and timing of the first."""
    return (band if isinstance(band, Band) else Band.of(csi, band)).aligned(csi, csi[0]).mean(0)


@dataclass(frozen=True)
class Comparison:
    displacement_mm: Array  # (axes,): where the table is, from the reference point
    sigma_mm: float  # per axis, at most; inf where the CSI says nothing about position
    mismatch: float  # about 1 or less if only the position differs, and by little; see CHANGED
    room_change: float  # the share of the power that neither position, noise nor learned drift explains
    drift_discounted: bool  # in room_change
    antenna_gains: Array  # complex (antennas,): the capture over the baseline, less each clock group's phase
    antenna_energy: Array  # (antennas,): how much each gain is worth
    clock_phases_rad: Array  # (clock groups,): what was taken out of those gains
    change: Array  # for RoomDrift.learn, if the table proves to have been in place

    def no_finer_than(self, sigma_mm: float) -> Self:
        return replace(self, sigma_mm=max(self.sigma_mm, sigma_mm))


@dataclass(frozen=True)
class Fingerprint:
    baseline: Features
    offsets_mm: Array
    carrier_hz: float
    band: Band

    @classmethod
    def fit(cls, csi: Array, offsets_mm: Array, carrier_hz: float, band: Band | None = None) -> Self:
        """From (points, antennas, subcarriers) taken at (points, axes) offsets, of which the first is 0."""
        band = band or Band.even(csi.shape[-1])
        return cls(band.features(csi), np.asarray(offsets_mm, float), carrier_hz, band)

    def compare(self, csi: Array, drift: RoomDrift | None = None) -> Comparison:
        """Of (antennas, subcarriers), whatever each antenna's gain and each clock's phase and timing."""
        band, then, now = self.band, self.baseline[0], self.band.features(csi[None])
        overlap = (then.unit.conj() * now.unit[0]).sum(0)
        gains = overlap * np.sqrt(now.energy[0] / (then.energy + TINY))
        if band.steady_gains:  # too few tones to tell an antenna's gain from the channel
            drift = None
        else:  # the drift's patterns hold for the antenna phases of the baseline
            now = Features(now.unit * np.exp(-1j * np.angle(overlap)), now.energy, now.noise)
        drift = drift or RoomDrift()
        everything, patterns = np.arange(len(self.baseline))[None], drift.patterns(band)
        fit, room_change = self._fit(now, patterns, drift.left)
        discounted = patterns is not None and then.unit.size >= 2 * PATTERNS
        if patterns is not None and not discounted:  # with so few values they would explain any change away
            _, room_change = self._fit(now, None, drift.left)
        rows, _ = blind_rows(now, self.baseline[everything], everything >= 0, band)
        change = np.stack([now.unit[0], np.tensordot(fit.weights[0], rows[0, :-1], 1)]).astype(np.complex64)
        empty = not now.energy.any() or not then.energy.any()
        clocks = clock_groups(band, len(gains))
        clock_phases_rad = np.angle(clocks.sum(gains * then.energy))
        return Comparison(
            fit.displacement_mm[0],
            float(fit.sigma_mm[0]),
            math.inf if empty else float(fit.mismatch[0]),
            room_change,
            discounted,
            gains * np.exp(-1j * clock_phases_rad[clocks.of_antenna]),
            then.energy / (then.energy.sum() + TINY),
            clock_phases_rad,
            change,
        )

    def _fit(self, now: Features, patterns: Array | None, drift: float) -> tuple[Fit, float]:
        everything = np.arange(len(self.baseline))[None]
        found = differences(now, self.baseline, everything, self.band, patterns)
        fit = solve(found, self.offsets_mm[None], everything >= 0, self.carrier_hz, drift=drift)
        fewest = SPARE_VALUES + max(self.offsets_mm.shape[1], 2)
        if (
            (found.values[0] < fewest and patterns is None)
            or (self.band.steady_gains and fit.chance[0] > MOST_CHANCE)
            or not self.offsets_mm.any(0).all()  # an axis had no room for a step
        ):
            fit = replace(fit, sigma_mm=np.array([math.inf]))
        shares = fit.weights[0] ** 2
        noise = float(found.own_noise[0] + found.noise[0] @ shares)
        unexplained = float(fit.mismatch[0] * (noise + drift / 2 * (1 + shares.sum())))
        return fit, max(0.0, unexplained - noise * (1 + 5 / math.sqrt(found.values[0])))


def clock_groups(band: Band, antennas: int) -> AntennaSets:
    return band.groups or AntennaSets((tuple(range(antennas)),))


@dataclass(frozen=True)
class Slip:
    """What visits to several references say about one table."""

    displacement_mm: Array  # along each of the table's axes; one number may stand for all
    sigma_mm: float

    @classmethod
    def of(cls, comparisons: Sequence[Comparison]) -> Self:
        """The references must differ, by half a wavelength or more: drift repeats itself at one."""
        weights = np.array([1 / max(found.sigma_mm, 1e-3) ** 2 for found in comparisons])
        if not weights.any():
            return cls(np.zeros(1), math.inf)
        displacements_mm = [found.displacement_mm for found in comparisons]
        return cls(np.average(displacements_mm, 0, weights), float(weights.sum() ** -0.5))

    @property
    def size_mm(self) -> float:
        return math.hypot(*self.displacement_mm)

    def describe(self) -> str:
        return f"{self.size_mm:.2f} mm" if math.isfinite(self.size_mm) else "far"

    def verdict(self, smallest_mm: float = 0.5) -> Literal["in place", "slipped", "unsure"]:
        """In place if a slip of `smallest_mm` is ruled out. If unsure, visit one more reference."""
        if self.size_mm > max(0.6 * smallest_mm, SIGMAS_TO_BLAME * self.sigma_mm):
            return "slipped"
        return "in place" if self.is_within(smallest_mm) else "unsure"

    def is_within(self, limit_mm: float) -> bool:
        return self.largest_mm() < limit_mm and self.size_mm < MOST_SEEN * limit_mm

    def largest_mm(self) -> float:
        """The largest slip that these visits leave possible."""
        return self.size_mm + SIGMAS_TO_CLEAR * self.sigma_mm

    def uncertainty_mm(self) -> float:
        """The true slip is smaller than this, 19 times in 20."""
        return self.size_mm + SIGMAS_FOR_95 * self.sigma_mm


def antenna_corrections(comparisons: Sequence[Comparison], band: Band | None = None) -> Array:
    """Complex (antennas,) by which to multiply an epoch's CSI to give it the baseline's antenna gains.

    The comparisons may be of any tables and references. A dead antenna gets 1.
    """
    gains = np.array([found.antenna_gains for found in comparisons])
    weights = np.array([found.antenna_energy for found in comparisons])
    clocks = clock_groups(band or Band.even(1), gains.shape[1])
    turns = np.exp(-1j * np.angle(clocks.total(weights * weights[0] * gains * gains[0].conj())))
    mean = (weights * gains * turns).sum(0) / (weights.sum(0) + TINY)
    alive = squared(mean) > 1e-3 * np.median(squared(mean))
    return np.divide(1, mean, out=np.ones_like(mean), where=alive).astype(np.complex64)


def phase_steps_rad(before: Comparison, after: Comparison, band: Band) -> tuple[float, float]:
    """How far the radio's phases moved between two visits of one table, to any reference points.

    First the RMS over the antennas, each against its clock group; then the most that a whole group moved.
    """
    steps = after.antenna_gains * before.antenna_gains.conj()
    # An antenna that is dead or in a fade at either visit has no phase to speak of.
    alive = np.minimum(np.abs(after.antenna_gains), np.abs(before.antenna_gains)).clip(max=1) ** 2
    weights = np.minimum(before.antenna_energy, after.antenna_energy) * alive + TINY
    clocks = clock_groups(band, len(steps))
    common = clocks.sum(weights * np.exp(1j * np.angle(steps)))
    within_rad = np.angle(steps * common.conj()[clocks.of_antenna])
    whole_rad = np.angle(common * np.exp(1j * (after.clock_phases_rad - before.clock_phases_rad)))
    return float(np.sqrt(np.average(within_rad**2, weights=weights))), float(np.abs(whole_rad).max())


def channel_change(first: Array, second: Array) -> float:
    """The share of the power in which two (antennas, subcarriers) differ, noise and antenna gains apart."""
    band = Band.even(first.shape[-1])
    both = band.features(np.stack([first, second]))
    found = differences(both[:1], both, np.array([[1]]), band)
    return max(0.0, float(found.gram[0, 0, 0] - found.own_noise[0] - found.noise[0, 0]))
