"""How long an antenna sways after a stop, from noisy readings of many stops."""

import math
from dataclasses import dataclass

import numpy as np

from ....common.arrays import Array

WINDOWS_S = (0.5, 1.0, 2.0, 5.0)  # for how long a stop is watched
RESTED = 0.65  # the sway must end within this share of the window
BINS = 200
CYCLES_SEEN = 50  # the fastest ringing that is looked for, in cycles a window
DECAYS = np.geomspace(0.3, 60, 16)  # that are looked for, in time constants a window
SIGNIFICANT = 6  # standard errors
CHECK_BINS = 25
ZOOMS = 3


@dataclass(frozen=True)
class Ringing:
    settle_s: float
    amplitude_mm: float = 0.0  # as the table reports its stop; 0 if no sway shows
    frequency_hz: float | None = None
    hidden_s: float = 0.0  # if none shows: for how long one could last that the readings would miss


def fit_ringing(times_s: Array, sway_mm: Array, tolerance_mm: float, watched_s: float) -> Ringing:
    """In the shortest window that holds the sway. If none does, the settling time is infinite."""
    for window_s in (window_s for window_s in WINDOWS_S if window_s <= watched_s):
        early = (times_s <= window_s) | (window_s == watched_s)
        if early.sum() < CHECK_BINS and window_s < watched_s:
            continue
        ringing = _fit(times_s[early], sway_mm[early], tolerance_mm)
        later_s = _last_seen_s(times_s, sway_mm, tolerance_mm, _noise_mm(times_s, sway_mm))
        if max(ringing.settle_s, later_s) <= RESTED * window_s:
            return ringing
    return Ringing(math.inf)


def _fit(times_s: Array, sway_mm: Array, tolerance_mm: float) -> Ringing:
    """Settling ends when the envelope of a damped oscillation, fitted to the readings, meets the tolerance.

    If the readings themselves show sway later than that, as with a second mode, they decide.
    """
    window_s = float(times_s.max())
    at_s, mean_mm, counts = _binned(times_s, sway_mm, BINS)
    noise_mm = _noise_mm(times_s, sway_mm)
    frequency_hz, decay = _best_mode(at_s, mean_mm, counts, window_s)
    parts, explained = _project(at_s, mean_mm, counts, np.array(frequency_hz), np.array(decay))
    seen_until_s = _last_seen_s(times_s, sway_mm, tolerance_mm, noise_mm)
    if explained < (SIGNIFICANT * noise_mm) ** 2:
        missed_mm = math.sqrt(explained) + 2 * noise_mm
        return Ringing(seen_until_s, hidden_s=_hidden_s(times_s, missed_mm, tolerance_mm))
    # A sway that creeps to rest has no cycle to show its phase, so its size is taken from the curve.
    phases = 2 * np.pi * frequency_hz * np.linspace(0, min(window_s, 3 / decay + at_s[0]), 200)
    amplitude_mm = float(np.abs(parts[0] * np.cos(phases) + parts[1] * np.sin(phases)).max())
    settle_s = max(math.log(amplitude_mm / tolerance_mm) / decay, seen_until_s)
    return Ringing(settle_s, amplitude_mm, frequency_hz)


def _hidden_s(times_s: Array, missed_mm: float, tolerance_mm: float) -> float:
    """The longest settling of any sway whose root sum of squares over the readings is `missed_mm`."""
    decays = DECAYS / times_s.max()
    amplitudes_mm = missed_mm / np.sqrt(np.exp(-2 * decays[:, None] * times_s).sum(1) / 2)
    return float((np.log(np.maximum(amplitudes_mm / tolerance_mm, 1)) / decays).max())


def _binned(times_s: Array, values: Array, bins: int) -> tuple[Array, Array, Array]:
    index = (times_s / times_s.max() * bins).astype(int).clip(0, bins - 1)
    counts = np.bincount(index)
    used = counts > 0
    at_s, means = (np.bincount(index, column)[used] / counts[used] for column in (times_s, values))
    return at_s, means, counts[used]


def _noise_mm(times_s: Array, sway_mm: Array) -> float:
    """Of one reading, from neighbours in time, between which the sway hardly changes."""
    return float(np.diff(sway_mm[times_s.argsort()]).std() / math.sqrt(2))


def _project(
    at_s: Array, mean_mm: Array, counts: Array, frequency_hz: Array, decay: Array
) -> tuple[Array, Array]:
    """For each candidate mode: its cosine and sine parts, and the sum of squares that it explains."""
    wave: Array = np.exp((2j * np.pi * frequency_hz - decay)[..., None] * at_s) * np.sqrt(counts)
    shapes = np.stack([np.real(wave), np.imag(wave)], axis=-2)
    overlap = shapes @ (mean_mm * np.sqrt(counts))
    parts = np.linalg.solve(shapes @ shapes.swapaxes(-1, -2) + 1e-3 * np.eye(2), overlap[..., None])[..., 0]
    return parts, (parts * overlap).sum(-1)


def _best_mode(at_s: Array, mean_mm: Array, counts: Array, window_s: float) -> tuple[float, float]:
    """A search of a grid, then of finer grids round its best point."""
    cycles: list[float] = np.arange(0.25, CYCLES_SEEN, 0.25).tolist()
    decays: list[float] = DECAYS.tolist()
    best = (0.0, 0.0)
    for _ in range(ZOOMS):
        grid = np.meshgrid(np.divide(cycles, window_s), np.divide(decays, window_s), indexing="ij")
        row, column = divmod(int(_project(at_s, mean_mm, counts, *grid)[1].argmax()), len(decays))
        best = (cycles[row] / window_s, decays[column] / window_s)
        cycles = np.linspace(cycles[max(row - 2, 0)], cycles[min(row + 2, len(cycles) - 1)], 17).tolist()
        decays = np.geomspace(
            decays[max(column - 2, 0)], decays[min(column + 2, len(decays) - 1)], 17
        ).tolist()
    return best


def _last_seen_s(times_s: Array, sway_mm: Array, tolerance_mm: float, noise_mm: float) -> float:
    at_s, mean_mm, counts = _binned(times_s, sway_mm, CHECK_BINS)
    swaying = np.abs(mean_mm) > tolerance_mm + 4 * noise_mm / np.sqrt(counts)
    return float(at_s[swaying].max(initial=0))
