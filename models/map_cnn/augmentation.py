"""What people and things that move do to a channel, made up from still samples alone.

There is no model of a body or a room here. A region's strong paths are the principal components of its own
samples, and a shadow is a smooth band of loss and phase across the array.
"""

import numpy as np

from ...common.arrays import Array
from ..core.nearest_points import NearestPoints, by_square
from .front_end import FrontEnd

DRIFT_RAD = np.radians(2.5)  # of each antenna, as a still radio shows over hours
REGION = 2.2  # wavelengths over which the strong paths keep their shape
PATHS = 4
PATH_CHANCES = 0.6 * 0.7 ** np.arange(PATHS)  # that each is shadowed, the strongest first
ARRAY_CHANCE = 0.25  # that the antennas themselves are
ECHO = 0.3  # the largest new path, against the whole channel
DELAY_TAPS = 0.1  # by which a lost path shifts the mean delay
CHOICES = 2048


def drifted(shapes: Array, rng: np.random.Generator) -> Array:
    phases = rng.standard_normal((*shapes.shape[:2], 1), np.float32) * np.float32(DRIFT_RAD)
    return shapes * (1 + 1j * phases)


def _shadows(antennas_mm: Array, rng: np.random.Generator) -> Array:
    """Complex gains (CHOICES, antennas), from a few blocked antennas to all of them."""
    across = rng.normal(size=(CHOICES, 3)) * [1, 1, 0.3] @ (antennas_mm - antennas_mm.mean(axis=0)).T
    if not across.any():  # the layout is unknown, so the numbering stands for it
        across += np.linspace(-1, 1, len(antennas_mm))
    across /= np.abs(across).max(axis=1, keepdims=True)
    centre, width, edge, left = rng.uniform([-2, 0.1, 0.05, 0.05], [2, 2, 0.5, 1], (CHOICES, 4)).T[..., None]
    depth = 1 / (1 + np.exp((np.abs(across - centre) - width) / edge))
    return np.exp(depth * (np.log(left) + 1j * rng.normal(0, 0.6, (CHOICES, 1)))).astype(np.complex64)


def _delays(front_end: FrontEnd, rng: np.random.Generator) -> Array:
    """(delays, shapes, shapes): what small delays do to the shapes."""
    basis, band = front_end.basis, front_end.radio.frequencies_hz - front_end.radio.frequencies_hz.mean()
    ramps = np.exp(2j * np.pi * np.outer(rng.normal(0, DELAY_TAPS, 64), band / (np.ptp(band) or 1)))
    return (basis.conj().T @ (ramps[:, :, None] * basis)).astype(np.complex64)


class Disturbances:
    """From an even cover of still `shapes`, taken at `places` in wavelengths."""

    def __init__(
        self, front_end: FrontEnd, antennas_mm: Array, shapes: Array, places: Array, seed: int
    ) -> None:
        rng = np.random.default_rng(seed)
        self._shadows, self._delays = _shadows(np.nan_to_num(antennas_mm), rng), _delays(front_end, rng)
        centres, members = by_square(places, REGION)
        self._regions = NearestPoints(centres)
        self._paths = np.zeros((len(centres), PATHS, shapes[0].size), np.complex64)
        for paths, rows in zip(self._paths, members, strict=True):
            own = shapes[rng.permutation(rows)[:48]]
            strongest = np.linalg.svd(own.reshape(len(own), -1), full_matrices=False)[2][:PATHS]
            paths[: len(strongest)] = strongest

    def __call__(self, shapes: Array, places: Array, rng: np.random.Generator) -> Array:
        count, antennas = len(shapes), shapes.shape[1]
        paths = self._paths[self._regions.nearest(places)[1]]
        amounts = np.vecdot(paths, shapes.reshape(count, 1, -1)) * (rng.random((count, PATHS)) < PATH_CHANCES)
        lost = (rng.choice(self._shadows, (count, PATHS)) - 1) * amounts[..., None]
        shapes = shapes + (lost[..., None] * paths.reshape(count, PATHS, antennas, -1)).sum(axis=1)
        # A new scatterer looks like the strongest path from some other part of the floor.
        echoes = ECHO * rng.random(count) ** 2 * np.exp(2j * np.pi * rng.random(count))
        shapes += rng.choice(self._paths[:, 0], count).reshape(shapes.shape) * echoes[:, None, None]
        blocked = rng.random(count) < ARRAY_CHANCE
        shapes[blocked] *= rng.choice(self._shadows, int(blocked.sum()))[..., None]
        return shapes @ rng.choice(self._delays, count)
