"""Whether the CSI runs smoothly along a straight row of samples that were taken seconds apart.

No wave turns faster than once a wavelength, so on a fine row each sample follows from those on both sides of
it. The audit compares rows, between which room and radio drift. That leaves a small array, or one in a room
with no echoes, with little to go by. Within a row nothing drifts, so three things count, down to the noise:
the common phase of a phase-locked user, which gives its distance; the tilt of the phases across the array,
which gives its direction; and the shapes that echoes give each antenna's response.
"""

import math

import numpy as np
from scipy.special import chdtri

from ...common.arrays import Array
from .features import LEAST_SHAPES, TINY, Band, squared

LONGEST_STEP = 0.105  # wavelengths
SIDE = 3  # neighbours on each side
FEWEST_NEIGHBOURS = 4
MANY_ANTENNAS = 16  # across fewer, a shift tilts the phases less than they jitter
# In cycles per wavelength. Echoes from tables that move along turn a little faster than once. Once the common
# phase is taken out, an echo from behind turns twice as fast.
BANDWIDTH, ALIGNED_BANDWIDTH = 1.15, 2.0
NUGGET = 1e-4  # share of the power that interpolation takes for noise
# With no direct path the aligned CSI swerves at each fade. That leaves up to this times the cube of its
# change in one step, as shares of the power.
BENDING = 4
LOCKED_RAD = 0.1  # a phase that usually misses by more is new in every capture
TILT_SHARE, SHAPE_SHARE = 0.1, 0.6  # of the common phase's turn, what a shift does to the others


def straight_rows(positions_mm: Array, wavelength_mm: float) -> list[Array]:
    """The indices of each stretch of consecutive (samples, axes) that goes one way in small steps."""
    steps = np.diff(positions_mm, axis=0) / wavelength_mm
    lengths = np.linalg.norm(steps, axis=1)
    ends = (lengths < 1e-3) | (lengths > LONGEST_STEP)
    turns = np.vecdot(steps[1:], steps[:-1]) < math.cos(0.05) * lengths[1:] * lengths[:-1]
    for index in range(1, len(steps)):  # the step after an end sets the new way
        ends[index] |= not ends[index - 1] and turns[index - 1]
    rows = np.split(np.arange(len(positions_mm)), np.flatnonzero(ends) + 1)
    return [row for row in rows if len(row) > FEWEST_NEIGHBOURS]


class RowJumps:
    """A sample's misses are three energies: in its common phase, its tilt and its shapes."""

    def __init__(self, band: Band, antennas_mm: Array, wavelength_mm: float, harmless_mm: float) -> None:
        """However clean the radio, noise counts as no less than a shift of `harmless_mm`."""
        self._band, self._wavelength_mm = band, wavelength_mm
        self._harmless_rad = 2 * math.pi * harmless_mm / wavelength_mm
        tilts, extents_mm, _ = np.linalg.svd(antennas_mm - antennas_mm.mean(0), full_matrices=False)
        shown = (extents_mm > wavelength_mm / 10) & (len(antennas_mm) >= MANY_ANTENNAS)
        shown &= band.shapes >= LEAST_SHAPES  # with one tone, noise hides the tilt
        self._tilts = tilts[:, shown] / math.sqrt(len(antennas_mm))
        shape_values = (1 + band.has_phase) * len(antennas_mm) * (band.shapes - 1)
        self.degrees: Array = np.maximum([1, self._tilts.shape[1], shape_values], 1)  # of freedom

    def misses(self, csi: Array, positions_mm: Array, captures: int = 1) -> Array:
        """(samples, 3), against what the neighbours in the row predict. NaN where too few flank a sample.

        They are scaled to be alike, whatever the neighbours and the fade. Each sample may be a mean of
        `captures`, and the scale is still that of one.
        """
        along = np.linalg.norm(positions_mm - positions_mm[0], axis=1) / self._wavelength_mm
        energies = squared(csi).sum((1, 2))
        usual = float(np.median(energies)) + TINY
        noise = captures * float(self._band.project(csi)[1].mean()) / 2 * self.degrees[2]
        noise += (SHAPE_SHARE * self._harmless_rad) ** 2 * usual
        misses = np.full((len(csi), 3), np.nan)
        for index in range(1, len(csi) - 1):
            near = np.r_[max(index - SIDE, 0) : index, index + 1 : min(index + SIDE + 1, len(csi))]
            if len(near) >= FEWEST_NEIGHBOURS:
                own, offsets = csi[index], along[near] - along[index]
                predicted, gain = _interpolate(csi[near], offsets, BANDWIDTH)
                common = float(np.angle(np.sum(predicted.conj() * own))) ** 2 / gain
                aligned = self._band.aligned(csi[near], own)
                tilt, shapes = self._aligned_misses(own, aligned, offsets)
                bent = BENDING * _change_in_a_step(aligned, offsets) ** 3
                shapes *= self.degrees[2] / (noise + bent * usual)
                fade = min(energies[index] / usual, 1)
                misses[index] = common * fade, max(tilt * fade - bent, 0), shapes
        return misses

    def units(self, misses: Array) -> Array:
        """(3,), from many finite misses: over these, each is a chi-square. Infinite for a random phase."""
        # A tilt within what bending allows is given as 0, and says nothing of the noise.
        medians = [np.median(kind[kind > 0]) if kind.any() else 0 for kind in misses.T]
        units = np.array(medians) / chdtri(self.degrees, 0.5)
        units = np.maximum(units, [self._harmless_rad**2, (TILT_SHARE * self._harmless_rad) ** 2, 1])
        return np.where(units < [LOCKED_RAD**2, LOCKED_RAD**2, np.inf], units, np.inf)

    def limits(self, chance: float) -> Array:
        """(3,): the chi-squares that noise exceeds so seldom."""
        return chdtri(self.degrees, chance)

    def _aligned_misses(self, own: Array, aligned: Array, offsets: Array) -> tuple[float, float]:
        predicted, gain = _interpolate(aligned, offsets, ALIGNED_BANDWIDTH)
        own = own if self._band.has_phase else np.abs(own).astype(np.complex64)
        overlaps = np.vecdot(predicted, own)
        turns_rad = np.imag(overlaps * np.exp(-1j * np.angle(overlaps.sum()))) / (
            np.abs(overlaps).mean() + TINY
        )
        shapes = 0.0
        if self._band.shapes >= LEAST_SHAPES:
            left = own - predicted * (overlaps / (squared(predicted).sum(1) + TINY))[:, None]
            shapes = float(squared(self._band.project_like(left[None], own[None])[0]).sum())
        return float(((turns_rad @ self._tilts) ** 2).sum()) / gain, shapes / gain


def _interpolate(neighbours: Array, offsets: Array, bandwidth: float) -> tuple[Array, float]:
    """The CSI at offset 0, and by how much the neighbours' noise adds to that of a sample there."""
    kernel = np.sinc(2 * bandwidth * (offsets[:, None] - offsets)) + NUGGET * np.eye(len(offsets))
    weights = np.linalg.solve(kernel, np.sinc(2 * bandwidth * offsets))
    return np.tensordot(weights.astype(np.float32), neighbours, 1), float(1 + weights @ weights)


def _change_in_a_step(aligned: Array, offsets: Array) -> float:
    """The most between consecutive neighbours, as a share of the power, for the step to the nearest."""
    flat = aligned.reshape(len(aligned), -1)
    energies = squared(flat).sum(1) + TINY
    apart = 1 - squared(np.vecdot(flat[1:], flat[:-1])) / (energies[1:] * energies[:-1] + TINY)
    return float((apart * (np.abs(offsets).min() / np.diff(offsets)) ** 2).max())
