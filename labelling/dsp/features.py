"""CSI reduced to what tells one position from the next, with its noise.

A room's echoes fill only a few delay taps, so a handful of smooth shapes across the band hold nearly all of
the signal and little of the noise. The mean delay is removed first: it holds the radio's timing offset.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ...common.arrays import Array

SHAPES = 6
NOISE_PROBES = 8
MIN_SUBCARRIERS_FOR_NOISE = 24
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


class Band:
    """The subcarriers, in ascending order. Only their spacing matters."""

    def __init__(self, frequencies_hz: Array) -> None:
        count = len(frequencies_hz)
        self._tones = (frequencies_hz - np.mean(frequencies_hz)) / (np.ptp(frequencies_hz) or 1)
        self.shapes = min(SHAPES, count)
        basis = np.linalg.qr(np.polynomial.legendre.legvander(2 * self._tones, self.shapes - 1))[0]
        if count >= MIN_SUBCARRIERS_FOR_NOISE:
            # Tapered shapes at the delay farthest from the signal see noise alone.
            index = np.arange(count)
            far = (-1.0) ** index * np.hanning(count + 2)[1:-1]
            probes = np.polynomial.legendre.legvander(np.linspace(-1, 1, count), NOISE_PROBES - 1)
            basis = np.linalg.qr(np.hstack([basis, far[:, None] * probes]))[0]
        self._basis = np.ascontiguousarray(basis.T, dtype=np.float32)
        self._lags = [self._pairs(lag) for lag in sorted({1, max(1, count // 8)}) if lag < count]
        smooth = self._basis[: self.shapes]
        # What a small delay does to the shapes.
        self.delay_operator: Array = (1j * (smooth * self._tones) @ smooth.T).astype(np.complex64)

    @staticmethod
    @cache
    def even(subcarriers: int) -> "Band":
        return Band(np.arange(subcarriers, dtype=float))

    @staticmethod
    def of(csi: Array, frequencies_hz: Array | None) -> "Band":
        """The subcarriers of `csi` are evenly spaced unless their frequencies are given."""
        return Band.even(csi.shape[-1]) if frequencies_hz is None else Band(frequencies_hz)

    def _pairs(self, lag: int) -> tuple[int, float, Array | None]:
        """The usual distance of tones `lag` apart, and which pairs have it if gaps make some differ."""
        distances = self._tones[lag:] - self._tones[:-lag]
        usual = float(np.sort(distances)[(len(distances) - 1) // 2])
        alike = np.isclose(distances, usual, rtol=1e-3)
        return lag, usual or 1.0, None if alike.all() else alike.astype(np.float32)

    def untilting(self, csi: Array) -> Array:
        """Phasors (samples, subcarriers) that remove each sample's mean delay."""
        slope = np.zeros(len(csi))
        for lag, distance, alike in self._lags:  # the short lag is unambiguous and the long one precise
            lower = csi[..., :-lag] if alike is None else csi[..., :-lag] * alike
            turn = np.vecdot(lower, csi[..., lag:]).sum(-1)
            slope += np.angle(turn * np.exp(-1j * slope * distance)) / distance
        return np.exp(np.multiply.outer(slope, -1j * self._tones).astype(np.complex64))

    def project(self, csi: Array) -> tuple[Array, Array]:
        """Finite (samples, antennas, subcarriers) to (samples, shapes, antennas) and each antenna's noise."""
        projected = (self._basis * self.untilting(csi)[:, None]) @ csi.swapaxes(1, 2)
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
