"""How far an antenna trails its step counter, as the CSI of sweeps in both directions shows it.

Lag changes sign with the direction, and the room's drift since the stationary references does not, which
tells them apart. Sway is that of a damped spring, kicked wherever the acceleration changes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....common.arrays import Array
from .trajectory_fit import Profile

DAMPINGS = (0.02, 0.04, 0.08, 0.15, 0.25, 0.4, 0.7)
# Every spring that is tried, as columns.
MODES_HZ, MODES_DAMPING = np.reshape(np.meshgrid(np.geomspace(1.5, 40, 48), DAMPINGS), (2, -1, 1))
MOST_LEVERAGE = 3  # times the sway of a plain mass on a spring of that frequency; a mast's tip has 1.6
ALIKE_READINGS = 2  # so many neighbours count as one, as they share part of their errors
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


def _swing(profile: Profile, elapsed_s: Array, frequency_hz: Array | float, damping: Array | float) -> Array:
    """The acceleration as the spring passes it on, with the sign of the sway. For each row of springs."""
    ringing = np.sqrt(1 - damping**2)
    kicks = zip(
        (0, profile.ramp_s, profile.total_s - profile.ramp_s, profile.total_s), (1, -1, -1, 1), strict=True
    )

    def response(age: Array) -> Array:
        return np.exp(-damping * age) * np.cos(ringing * age - np.arcsin(damping)) / ringing - 1

    parts = [
        sign * response(2 * math.pi * frequency_hz * (elapsed_s - at_s).clip(min=0)) for at_s, sign in kicks
    ]
    return profile.acceleration_mm_s2 * np.sum(parts, axis=0)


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

    swings = np.hstack(
        [s.profile.heading * _swing(s.profile, s.elapsed_s - lag_s, MODES_HZ, MODES_DAMPING) for s in sweeps]
    )
    rough = _fit_springs(left_mm, trail, swings, reference, np.ones(len(left_mm), bool))
    kept = np.abs(rough.residuals_mm) <= OUTLIER * np.quantile(np.abs(rough.residuals_mm), 0.95) / 2
    fit = _fit_springs(left_mm, trail, swings, reference, kept)
    residuals_mm = fit.residuals_mm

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
    # What one spring fits, another may fit as well, and sway otherwise where the readings cannot show it.
    cruise_mm = math.hypot(cruise_mm, fit.doubts_mm[~ramps].max(initial=0))
    return Response(
        lag_s + fit.more_lag_s,
        float(max(noise_s, lags_s.std(ddof=1) / math.sqrt(len(sweeps)))),
        fit.sway_s2,
        float(MODES_HZ[fit.mode, 0]),
        float(MODES_DAMPING[fit.mode, 0]),
        cruise_mm,
        max(cruise_mm, math.hypot(ramp_mm, fit.doubts_mm.max())),
    )


@dataclass(frozen=True)
class _Spring:
    mode: int
    sway_s2: float
    more_lag_s: float
    residuals_mm: Array  # of each reading
    doubts_mm: Array  # the sigma of the sway at each, over all springs that fit


def _fit_springs(left_mm: Array, trail: Array, swings: Array, reference: Array, kept: Array) -> _Spring:
    """The best of `swings`, (modes, readings), together with a lag and an error of each reference."""
    left_mm, trail, seen = (_less_means(values, reference, kept) for values in (left_mm, trail, swings))
    per_trail = trail * kept / (trail**2 @ kept)
    lag_s, lags_per_s2 = float(left_mm @ per_trail), seen @ per_trail
    left_mm, seen = left_mm - lag_s * trail, seen - lags_per_s2[:, None] * trail
    energies, most_s2 = seen**2 @ kept + 1e-9, MOST_LEVERAGE / (2 * math.pi * MODES_HZ[:, 0]) ** 2
    sways_s2 = (seen @ (left_mm * kept) / energies).clip(0, most_s2)
    residuals_mm = left_mm - sways_s2[:, None] * seen
    misfits = residuals_mm**2 @ kept
    best = int(misfits.argmin())

    variance = ALIKE_READINGS * misfits[best] / kept.sum() + 1e-12
    likelihoods = np.exp((misfits[best] - misfits) / (2 * variance))
    own_errors = np.minimum(variance / energies, most_s2**2 / 3)[:, None] * swings**2
    apart_mm = sways_s2[:, None] * swings - sways_s2[best] * swings[best]
    doubts_mm = np.sqrt(likelihoods @ (apart_mm**2 + own_errors) / likelihoods.sum())
    sway_s2 = float(sways_s2[best])
    return _Spring(best, sway_s2, lag_s - sway_s2 * float(lags_per_s2[best]), residuals_mm[best], doubts_mm)


def _less_means(values: Array, groups: Array, kept: Array) -> Array:
    """Along the last axis."""
    members: Array = np.eye(int(groups.max()) + 1)[groups] * kept[:, None]
    return values - (values @ members / members.sum(0).clip(1))[..., groups]


def _beyond_noise(values: Array, groups: Array) -> float:
    """The RMS of what the values of a group have in common."""
    if (freedom := len(values) - len(np.unique(groups))) <= 0:
        return 0
    noise = (_less_means(values, groups, np.ones(len(values))) ** 2).sum() / freedom
    return math.sqrt(max(np.mean(values**2) - noise, 0))
