"""CSI reduced to what tells one position from the next, with its noise.

A room's echoes fill only a few delay taps, so a handful of smooth shapes across the band hold nearly all of
the signal and little of the noise. Each clock group's mean delay is removed first: it holds that group's
timing offset.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ...common.arrays import Array
from ..radio_traits import ClockGroups, RadioTraits

SHAPES = 6
LEAST_SHAPES = 3  # with fewer, one antenna's response says nothing once its gain and delay are taken out
NOISE_PROBES = 8
MIN_SUBCARRIERS_FOR_NOISE = 24
MOST_TONES_PROBED = 256  # of an uneven band; finding the probes costs their cube
TINY = 1e-30


@dataclass(frozen=True)
class Features:
    """Indexing takes samples, as on the leading axes of an array."""

    unit: Array  # complex64 (..., shapes, antennas); each antenna has length 1, or 0 if it is empty
    energy: Array  # float32 (..., antennas): the squared length that was divided out
    noise: Array  # float32 (..., antennas): the noise energy in one shape; 0 where the band is too small

    def __getitem__(self, index: Any) -> "Features":
        return Features(self.unit[index], self.energy[index], self.noise[index])

    def __len__(self) -> int:
        return len(self.unit)

    @classmethod
    def of(cls, shapes: Array, noise: Array) -> "Features":
        energy = squared(shapes).sum(-2)
        return cls(shapes * (1 / np.sqrt(energy + TINY))[..., None, :], energy, noise)

    @classmethod
    def join(cls, parts: list["Features"]) -> "Features":
        columns = zip(*((part.unit, part.energy, part.noise) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def shapes(self) -> Array:
        return self.unit * np.sqrt(self.energy)[..., None, :]


def squared(values: Array) -> Array:
    return np.real(values) ** 2 + np.imag(values) ** 2


def unit_phasors(phase_rad: Array) -> Array:
    """complex64 exp(j phase). NumPy's float32 sine is many times faster than its complex exponential."""
    phase_rad, found = phase_rad.astype(np.float32, copy=False), np.empty(phase_rad.shape, np.complex64)
    found.real, found.imag = np.cos(phase_rad), np.sin(phase_rad)
    return found


class AntennaSets:
    """Antennas divided into sets, such as clock groups. Antennas are the last axis of every array."""

    def __init__(self, sets: ClockGroups) -> None:
        self.count = len(sets)
        self.sizes = np.array([len(members) for members in sets])
        self._order = np.concatenate(sets)
        self._starts = np.cumsum(self.sizes) - self.sizes
        self.of_antenna: Array = np.repeat(np.arange(self.count), self.sizes)[np.argsort(self._order)]

    def sum(self, values: Array, axis: int = -1) -> Array:
        """(..., antennas) to (..., sets)."""
        return np.add.reduceat(values.take(self._order, axis), self._starts, axis)

    def total(self, values: Array) -> Array:
        """Gives each antenna the sum over its set."""
        return self.sum(values)[..., self.of_antenna]


class Band:
    """A radio's subcarriers, in ascending order, and what may differ between two captures of one channel.

    Without `clock_groups`, any number of antennas share one clock.
    """

    def __init__(
        self,
        frequencies_hz: Array,
        clock_groups: ClockGroups = (),
        has_phase: bool = True,
        *,
        steady_gains: bool = False,
        stations: ClockGroups = (),
    ) -> None:
        self.stations = AntennaSets(stations) if len(stations) > 1 else None  # each has a scale of its own
        count = len(frequencies_hz)
        self._tones = (frequencies_hz - np.mean(frequencies_hz)) / (np.ptp(frequencies_hz) or 1)
        self.shapes = min(SHAPES, count)
        alone = len(clock_groups) > 1 and max(map(len, clock_groups)) == 1
        # One tone on a clock of its own has no phase to speak of.
        self.has_phase = has_phase and not (alone and count == 1)
        # Whether antennas are compared with each other, which relies on their gains holding still.
        self.steady_gains = steady_gains or count < LEAST_SHAPES
        # None if all antennas go together. Bare amplitudes must, or nothing would be left of them.
        together = len(clock_groups) < 2 or (alone and count == 1)
        self.groups = None if together else AntennaSets(clock_groups)
        basis = np.linalg.qr(np.polynomial.legendre.legvander(2 * self._tones, self.shapes - 1))[0]
        if count >= MIN_SUBCARRIERS_FOR_NOISE:
            basis = np.linalg.qr(np.hstack([basis, self._noise_probes()]))[0]
        self._basis = np.ascontiguousarray(basis.T, dtype=np.float32)
        lags = sorted({1, max(1, count // 8)}) if self.has_phase else []
        self._lags = [self._pairs(lag) for lag in lags if lag < count]
        smooth = self._basis[: self.shapes]
        # What a small delay does to the shapes.
        delay_operator = 1j * (smooth * self._tones) @ smooth.T * self.has_phase
        self.delay_operator: Array = delay_operator.astype(np.complex64)

    @staticmethod
    def of_radio(radio: RadioTraits, *, steady_gains: bool = False) -> "Band":
        """`steady_gains` suits captures that are seconds apart, and sees a move in a room with no echoes."""
        traits = radio.frequencies_hz, radio.clock_groups, radio.has_phase
        return Band(*traits, steady_gains=steady_gains, stations=radio.stations)

    @staticmethod
    @cache
    def even(subcarriers: int) -> "Band":
        return Band(np.arange(subcarriers, dtype=float))

    @staticmethod
    def of(csi: Array, frequencies_hz: Array | None) -> "Band":
        """The subcarriers of `csi` are evenly spaced unless their frequencies are given."""
        return Band.even(csi.shape[-1]) if frequencies_hz is None else Band(frequencies_hz)

    def _noise_probes(self) -> Array:
        """(subcarriers, probes): shapes at the delays farthest from the signal, which see noise alone."""
        count, gaps = len(self._tones), np.diff(self._tones)
        if np.allclose(gaps, gaps[0], rtol=1e-3):
            far = (-1.0) ** np.arange(count) * np.hanning(count + 2)[1:-1]
            probes = np.polynomial.legendre.legvander(np.linspace(-1, 1, count), NOISE_PROBES - 1)
            return far[:, None] * probes
        # Around a gap those would leak. Take what is least like any echo within half the range of delays.
        tones = self._tones[:MOST_TONES_PROBED]
        echoes = np.sinc(np.subtract.outer(tones, tones) / (2 * np.median(gaps) + TINY))
        probes = np.linalg.eigh(echoes)[1][:, :NOISE_PROBES]
        return np.pad(probes, ((0, count - len(tones)), (0, 0)))

    def _pairs(self, lag: int) -> tuple[int, float, Array | None]:
        """The usual distance of tones `lag` apart, and which pairs have about it if gaps make some differ."""
        distances = self._tones[lag:] - self._tones[:-lag]
        usual = float(np.sort(distances)[(len(distances) - 1) // 2])
        alike = np.isclose(distances, usual, rtol=1e-3)
        if alike.mean() < 0.25:  # no spacing repeats
            alike = np.isclose(distances, usual, rtol=0.25)
            usual = float(distances[alike].mean())
        return lag, usual or 1.0, None if alike.all() else alike.astype(np.float32)

    def _untilting(self, csi: Array, groups: AntennaSets | None) -> Array:
        """Phasors (samples, groups, subcarriers) that remove each group's mean delay."""
        slope = np.zeros((len(csi), groups.count if groups else 1))
        for lag, distance, alike in self._lags:  # the short lag is unambiguous and the long one precise
            lower = csi[..., :-lag] if alike is None else csi[..., :-lag] * alike
            turns = np.vecdot(lower, csi[..., lag:])
            turn = groups.sum(turns) if groups else turns.sum(-1, keepdims=True)
            slope += np.angle(turn * np.exp(-1j * slope * distance)) / distance
        return unit_phasors(np.multiply.outer(slope, -self._tones))

    def untilting(self, csi: Array) -> Array:
        """Phasors (samples, subcarriers) that remove each sample's mean delay, as if it had one clock."""
        return self._untilting(csi, None)[:, 0]

    def untilted(self, csi: Array) -> Array:
        """(samples, antennas, subcarriers) less each group's mean delay; with no phase, amplitudes."""
        if not self.has_phase:
            return np.abs(csi).astype(np.complex64)
        phasors = self._untilting(csi, self.groups)
        return csi * self.by_antenna(phasors)

    def aligned(self, csi: Array, reference: Array) -> Array:
        """(samples, antennas, subcarriers) with each group turned and delayed to match `reference`.

        The reference is one sample, or one for each.
        """
        if not self.has_phase:
            return np.abs(csi).astype(np.complex64)
        return csi * self.by_antenna(self.aligning(self.products(csi, reference)))

    def products(self, csi: Array, reference: Array) -> Array:
        """(samples, groups, subcarriers): with the reference's conjugate, summed over each group."""
        if self.groups:
            return self.groups.sum(csi * reference.conj(), 1)
        return np.vecdot(reference, csi, axis=-2)[:, None]  # pyright: ignore[reportCallIssue, reportUnknownVariableType]

    def by_antenna(self, values: Array) -> Array:
        """(samples, groups, subcarriers), in a shape that multiplies CSI."""
        return values[:, self.groups.of_antenna] if self.groups else values

    def aligning(self, products: Array) -> Array:
        """The phasors that take the phase and the delay out of such products."""
        phasors = self._untilting(products.reshape(-1, 1, products.shape[-1]), None).reshape(products.shape)
        phasors *= np.exp(-1j * np.angle((products * phasors).sum(-1, keepdims=True)))
        # A least-squares step takes out what the pairs of tones left, which shows if they are uneven.
        weight = np.abs(products)
        tones = self._tones - (weight @ self._tones / (weight.sum(-1) + TINY))[..., None]
        slope = ((products * phasors).imag * tones).sum(-1) / ((weight * tones**2).sum(-1) + TINY)
        phasors *= unit_phasors(-slope[..., None] * tones)
        return phasors

    def project(self, csi: Array) -> tuple[Array, Array]:
        """Finite (samples, antennas, subcarriers) to (samples, shapes, antennas) and each antenna's noise."""
        if not self.has_phase:
            return self._split(self._basis @ self.untilted(csi).swapaxes(1, 2))
        return self.project_like(csi, csi)

    def project_like(self, csi: Array, model: Array) -> tuple[Array, Array]:
        """As `project`, of what is too faint to show its own delay: each group takes that of `model`."""
        phasors = self._untilting(model, self.groups)
        if self.groups:
            projected = self._basis @ (csi * self.by_antenna(phasors)).swapaxes(1, 2)
        else:
            projected = (self._basis * phasors) @ csi.swapaxes(1, 2)
        return self._split(projected)

    def _split(self, projected: Array) -> tuple[Array, Array]:
        noise = squared(projected[:, self.shapes :]).sum(1) / np.float32(NOISE_PROBES)
        return projected[:, : self.shapes], noise

    def features(self, csi: Array) -> Features:
        """Of (samples, antennas, subcarriers). A sample that is not finite comes out empty."""
        csi = np.asarray(csi, np.complex64)
        with np.errstate(invalid="ignore", over="ignore"):
            shapes, noise = self.project(csi)
            broken = ~np.isfinite(squared(shapes).sum((1, 2)) + noise.sum(1))
        shapes[broken], noise[broken] = 0, 0
        return Features.of(shapes, noise)
