"""Slow random processes that are plain functions of time, so any moment can be asked for in any order."""

import numpy as np

from ....common.arrays import Array

TONES_PER_BAND = 8
MINUTES_S = (40.0, 600.0)
HOURS_S = (1800.0, 60_000.0)


class Drift:
    """`count` independent sums of tones, with a given RMS over minutes and another over hours."""

    def __init__(self, rng: np.random.Generator, count: int, minutes: float, hours: float) -> None:
        shape = (count, TONES_PER_BAND)
        bands_s = (MINUTES_S, HOURS_S)
        periods_s = np.hstack([low_s * (high_s / low_s) ** rng.random(shape) for low_s, high_s in bands_s])
        self._rad_s = 2 * np.pi / periods_s
        self._phases = rng.uniform(0, 2 * np.pi, periods_s.shape)
        self._weights = np.repeat([minutes, hours], TONES_PER_BAND) * np.sqrt(2 / TONES_PER_BAND)

    def at(self, time_s: float) -> Array:
        return np.sin((self._rad_s * time_s + self._phases).astype(np.float32)) @ self._weights
