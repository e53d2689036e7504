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
LAGS = np.r_[-SIDE:0, 1 : SIDE + 1]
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
        energies = np.vecdot(flat := csi.reshape(len(csi), -1), flat).real
        usual = float(np.median(energies)) + TINY
        noise = captures * float(self._band.project(csi)[1].mean()) / 2 * self.degrees[2]
        noise += (SHAPE_SHARE * self._harmless_rad) ** 2 * usual
        near = np.arange(len(csi))[:, None] + LAGS
        there, near = (near >= 0) & (near < len(csi)), near.clip(0, len(csi) - 1)
        offsets = np.where(there, along[near] - along[:, None], np.nan)
        products = self._products(csi)
        weights, gain = _weights(offsets, BANDWIDTH)
        common = np.angle(np.vecdot(weights, _with_own(products, near).sum((2, 3)))) ** 2 / gain
        tilt, shapes, change = self._aligned_misses(csi, products, near, offsets)
        bent = BENDING * change**3
        shapes *= self.degrees[2] / (noise + bent * usual)
        fade = np.minimum(energies / usual, 1)
        flanked = there[:, SIDE - 1 : SIDE + 1].all(1) & (there.sum(1) >= FEWEST_NEIGHBOURS)
        misses = np.column_stack([common * fade, np.maximum(tilt * fade - bent, 0), shapes])
        return np.where(flanked[:, None], misses, np.nan)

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

    def _products(self, csi: Array) -> Array:
        """(samples, SIDE, groups, subcarriers): of the next samples with each; 0 past the row's end."""
        lags = [self._band.products(csi[lag:], csi[:-lag]) for lag in range(1, SIDE + 1)]
        return np.stack([np.pad(each, [(0, len(csi) - len(each)), (0, 0), (0, 0)]) for each in lags], 1)

    def _aligned_misses(self, csi: Array, products: Array, near: Array, offsets: Array) -> tuple[Array, ...]:
        """In the tilt and in the shapes; and the change in a step. Each pair is aligned only once."""
        band = self._band
        if band.has_phase:
            phasors = _with_own(band.aligning(products), near)
        else:
            csi = np.abs(csi).astype(np.complex64)
            phasors = np.ones_like(_with_own(products := self._products(csi), near))
        weights, gain = _weights(offsets, ALIGNED_BANDWIDTH)
        shares = phasors * weights[..., None, None].astype(np.float32)
        predicted = np.empty_like(csi)
        for own, rows, share in zip(predicted, near, shares, strict=True):  # one at a time fits the cache
            np.sum(csi[rows] * band.by_antenna(share), 0, out=own)
        overlaps = np.vecdot(predicted, csi)
        turned = overlaps * np.exp(-1j * np.angle(overlaps.sum(1, keepdims=True)))
        turns_rad = np.imag(turned) / (np.abs(overlaps).mean(1, keepdims=True) + TINY)
        shapes = np.zeros(len(csi))
        if band.shapes >= LEAST_SHAPES:
            predicted *= (overlaps / (np.vecdot(predicted, predicted).real + TINY))[..., None]
            predicted -= csi
            shapes += squared(band.project_like(predicted, csi)[0]).sum((1, 2))
        change = _change_in_a_step(csi, products, phasors, near, offsets)
        return ((turns_rad @ self._tilts) ** 2).sum(1) / gain, shapes / gain, change


def _with_own(by_pair: Array, near: Array) -> Array:
    """(samples, SIDE, ...) of the next samples with each, to (samples, LAGS, ...) of all its neighbours."""
    return np.concatenate([by_pair[near[:, :SIDE], -LAGS[:SIDE] - 1].conj(), by_pair], 1)


def _weights(offsets: Array, bandwidth: float) -> tuple[Array, Array]:
    """Of the neighbours whose offsets are not NaN, for offset 0; and what their noise adds to a sample's."""
    kernel = np.nan_to_num(np.sinc(2 * bandwidth * (offsets[:, :, None] - offsets[:, None])))
    wanted = np.nan_to_num(np.sinc(2 * bandwidth * offsets))
    weights = np.linalg.solve(kernel + NUGGET * np.eye(len(LAGS)), wanted[..., None])[..., 0]
    return weights, 1 + np.vecdot(weights, weights)


def _change_in_a_step(csi: Array, products: Array, phasors: Array, near: Array, offsets: Array) -> Array:
    """The most between consecutive neighbours, as a share of the power, for the step to the nearest."""
    energies = np.vecdot(flat := csi.reshape(len(csi), -1), flat).real[near] + TINY
    pairs = products[near[:, :-1], np.diff(LAGS) - 1] * phasors[:, 1:] * phasors[:, :-1].conj()
    apart = 1 - squared(pairs.sum((2, 3))) / (energies[:, 1:] * energies[:, :-1] + TINY)
    steps = np.fmin.reduce(np.abs(offsets), 1, keepdims=True) / np.diff(offsets)
    return np.fmax.reduce(apart * steps**2, 1)
