"""How far an antenna trails its step counter, as the CSI of sweeps in both directions shows it.

Lag changes sign with the direction, and the room's drift since the stationary references does not, which
tells them apart. Sway is that of a damped spring, kicked wherever the acceleration changes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from ....common.arrays import Array
from .trajectory_fit import Profile

DAMPINGS = (0.02, 0.04, 0.08, 0.15, 0.25, 0.4, 0.7)
MODES = [(float(hz), damping) for hz in np.geomspace(1.5, 40, 48) for damping in DAMPINGS]
SWAY_DOUBT = 0.2  # share of the fitted sway that counts as unknown
BIN_S = 0.03  # what the fit leaves is averaged over this long, to tell it from noise
FEWEST_READINGS = 12  # of one sweep
OUTLIER = 5  # standard deviations


@dataclass(frozen=True)
class Readings:
    """Of one table in one sweep."""

    profile: Profile
    elapsed_s: Array
    ahead_mm: Array  # along x: where the CSI puts the antenna, less where the profile does
    reference: Array  # the nearest one; captures that share it share its error


@dataclass(frozen=True)
class Response:
    lag_s: float = 0  # the belt's, the question's way to the board and the station's late stamps, in one
    lag_sigma_s: float = 0
    sway_s2: float = 0  # mm for each mm/s2
    sway_hz: float = 10
    sway_damping: float = 0.2
    cruise_sigma_mm: float = 0  # what the fit leaves, noise apart
    ramp_sigma_mm: float = 0

    def ahead_mm(self, profile: Profile, elapsed_s: Array) -> Array:
        return profile.heading * self._sway_mm(profile, elapsed_s) + (
            profile.motor_mm(elapsed_s - self.lag_s) - profile.motor_mm(elapsed_s)
        )

    def sigma_mm(self, profile: Profile, elapsed_s: Array) -> Array:
        left_mm = np.where(_on_ramps(profile, elapsed_s), self.ramp_sigma_mm, self.cruise_sigma_mm)
        lag_mm = self.lag_sigma_s * profile.speeds_mm_s(elapsed_s)
        return np.sqrt(left_mm**2 + lag_mm**2 + (SWAY_DOUBT * self._sway_mm(profile, elapsed_s)) ** 2)

    def _sway_mm(self, profile: Profile, elapsed_s: Array) -> Array:
        return self.sway_s2 * _swing(profile, elapsed_s - self.lag_s, self.sway_hz, self.sway_damping)


def _swing(profile: Profile, elapsed_s: Array, frequency_hz: float, damping: float) -> Array:
    """The acceleration as the spring passes it on, with the sign of the sway."""
    kicks_s = np.array([0, profile.ramp_s, profile.total_s - profile.ramp_s, profile.total_s])
    ages = 2 * math.pi * frequency_hz * (elapsed_s[:, None] - kicks_s).clip(min=0)
    ringing = math.sqrt(1 - damping**2)
    left = np.exp(-damping * ages) * (np.cos(ringing * ages) + damping / ringing * np.sin(ringing * ages))
    return (left - 1) @ np.array([1, -1, -1, 1]) * profile.acceleration_mm_s2


def _on_ramps(profile: Profile, elapsed_s: Array) -> Array:
    return (elapsed_s < 2 * profile.ramp_s) | (elapsed_s > profile.total_s - profile.ramp_s)


def fit_response(sweeps: Sequence[Readings], lag_s: float = 0) -> Response | None:
    """Refines a first guess of the lag. None unless two sweeps each way have enough readings."""
    sweeps = [sweep for sweep in sweeps if len(sweep.elapsed_s) >= FEWEST_READINGS]
    if min(sum(sweep.profile.heading == heading for sweep in sweeps) for heading in (1, -1)) < 2:
        return None
    guess = Response(lag_s)
    left_mm = np.concatenate([s.ahead_mm - guess.ahead_mm(s.profile, s.elapsed_s) for s in sweeps])
    trail = np.concatenate([-s.profile.heading * s.profile.speeds_mm_s(s.elapsed_s - lag_s) for s in sweeps])
    reference = np.concatenate([sweep.reference for sweep in sweeps])

    def fit(mode: tuple[float, float], kept: Array) -> tuple[Array, Array]:
        swing = np.concatenate(
            [s.profile.heading * _swing(s.profile, s.elapsed_s - lag_s, *mode) for s in sweeps]
        )
        columns = np.column_stack(
            [_less_means(column, reference, kept) for column in (trail, swing, left_mm)]
        )
        parts = cast(Array, np.linalg.lstsq(columns[kept, :2], columns[kept, 2])[0])
        return parts, columns[:, 2] - columns[:, :2] @ parts

    residuals_mm = np.abs(fit(MODES[-1], np.ones(len(left_mm), bool))[1])
    kept = residuals_mm <= OUTLIER * np.quantile(residuals_mm, 0.95) / 2
    mode = min(MODES, key=lambda mode: fit(mode, kept)[1][kept].std())
    (more_lag_s, sway_s2), residuals_mm = fit(mode, kept)

    # Sweeps differ by more than their noise explains, so their own scatter gives the lag's error.
    number = np.repeat(np.arange(len(sweeps)), [len(sweep.elapsed_s) for sweep in sweeps])
    lags_s = np.bincount(number, residuals_mm * trail * kept) / np.bincount(number, trail**2 * kept).clip(
        1e-9
    )
    noise_s = residuals_mm[kept].std() / np.linalg.norm(trail[kept])
    along_mm = residuals_mm * np.array([sweep.profile.heading for sweep in sweeps])[number]
    bins = (np.concatenate([sweep.elapsed_s for sweep in sweeps]).clip(min=0) / BIN_S).astype(int)
    ramps = np.concatenate([_on_ramps(sweep.profile, sweep.elapsed_s) for sweep in sweeps])
    cruise_mm, ramp_mm = (_beyond_noise(along_mm[part], bins[part]) for part in (kept & ~ramps, kept & ramps))
    return Response(
        lag_s + float(more_lag_s),
        float(max(noise_s, lags_s.std(ddof=1) / math.sqrt(len(sweeps)))),
        float(sway_s2),
        *mode,
        cruise_mm,
        max(cruise_mm, ramp_mm),
    )


def _less_means(values: Array, groups: Array, kept: Array) -> Array:
    return values - (np.bincount(groups, values * kept) / np.bincount(groups, kept).clip(1))[groups]


def _beyond_noise(values: Array, groups: Array) -> float:
    """The RMS of what the values of a group have in common."""
    if (freedom := len(values) - len(np.unique(groups))) <= 0:
        return 0
    noise = (_less_means(values, groups, np.ones(len(values))) ** 2).sum() / freedom
    return math.sqrt(max(np.mean(values**2) - noise, 0))
