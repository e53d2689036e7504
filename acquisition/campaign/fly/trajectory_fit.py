"""When a table was where: its motion profile, pinned to this computer's clock by status reports.

A board reads its counters just after it is asked, but its answer may sit in a USB adapter for 16 ms. So only
the moment of asking is used. Each report then says when the move began, too early by the question's own
delay, and the promptest questions agree on it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....common.arrays import Array, Place
from ....rig.motion import distance_at, move_time_s, time_at
from ....rig.table import MotionReport

FEWEST_REPORTS = 6
PROMPT = 0.8  # the quantile of the reports' start times that is taken; later ones may be damaged
STRETCH = 25  # reports over which the fit is checked
LONGEST_GAP_S = 0.3  # between two reports that vouch for the moments between them
SLACK_S = (0.002, 0.02)  # the least and the most by which a report may be off the profile
SLACK_MM = 0.05
SINCE_REST_S = 0.06  # a report from further before or after the move shows nothing of it
MOST_RATE_ERROR = 0.2


@dataclass(frozen=True)
class Profile:
    """One move along x, in the board's own time since its start."""

    start_mm: Place
    end_x_mm: float
    speed_mm_s: float
    acceleration_mm_s2: float
    play_mm: Place = (0,)  # how far the carriage stands beyond its motor at the start
    backlash_mm: float = 0

    @property
    def heading(self) -> float:
        return math.copysign(1, self.end_x_mm - self.start_mm[0])

    @property
    def _shape(self) -> tuple[float, float, float]:
        return abs(self.end_x_mm - self.start_mm[0]), self.speed_mm_s, self.acceleration_mm_s2

    @property
    def total_s(self) -> float:
        return float(move_time_s(*self._shape))

    @property
    def ramp_s(self) -> float:
        return min(self.speed_mm_s / self.acceleration_mm_s2, self.total_s / 2)

    def motor_mm(self, elapsed_s: Array) -> Array:
        return self.start_mm[0] + self.heading * distance_at(elapsed_s, *self._shape)

    def elapsed_s(self, motor_mm: Array | float) -> Array:
        return time_at(self.heading * (np.asarray(motor_mm) - self.start_mm[0]), *self._shape)

    def speeds_mm_s(self, elapsed_s: Array) -> Array:
        return self.acceleration_mm_s2 * np.minimum(elapsed_s, self.total_s - elapsed_s).clip(0, self.ramp_s)

    def carriage_mm(self, elapsed_s: Array) -> Array:
        """(moments, width), with the known backlash."""
        motor_mm = self.motor_mm(elapsed_s)
        play_mm = (self.play_mm[0] - (motor_mm - self.start_mm[0])).clip(0, self.backlash_mm)
        across_mm = np.add(self.start_mm, self.play_mm)[1:]
        return np.column_stack([motor_mm + play_mm, np.tile(across_mm, (len(motor_mm), 1))])

    def crossings_s(self, carriage_x_mm: Array) -> Array:
        return self.elapsed_s(carriage_x_mm - self.backlash_mm * (self.heading < 0))


@dataclass(frozen=True)
class Trajectory:
    """A profile as it was really run. Times are seconds on the monotonic clock."""

    profile: Profile
    start_s: float
    rate: float  # of the board's clock; a ceramic resonator may be off by 0.5%
    round_trip_s: float  # the quickest, without the time of the report's bytes
    vouched_s: Array  # when reports were on the profile
    stretches_s: Array
    sigmas_s: Array  # at those moments

    def elapsed_s(self, times_s: Array) -> Array:
        return (times_s - self.start_s) * self.rate

    def sigma_s(self, times_s: Array) -> Array:
        """Infinite unless good reports lie closely before and after, which a hold or a reboot prevents."""
        edges_s = np.concatenate([[-np.inf], self.vouched_s, [np.inf]])
        after = np.searchsorted(edges_s, times_s)
        vouched = edges_s[after] - edges_s[after - 1] <= LONGEST_GAP_S
        return np.where(vouched, np.interp(times_s, self.stretches_s, self.sigmas_s), np.inf)


def fit_course(profile: Profile, reports: Sequence[MotionReport]) -> Trajectory | None:
    """None if too few reports show the table under way."""
    asked_s = np.array([report.asked_ns for report in reports]) / 1e9
    trips_s = np.array([report.received_ns - report.wire_ns - report.asked_ns for report in reports]) / 1e9
    places_mm = np.array([report.position_mm for report in reports]).reshape(-1, len(profile.start_mm))
    x_mm, on_row = places_mm[:, 0], (np.abs(places_mm - profile.start_mm)[:, 1:] <= SLACK_MM).all(1)
    elapsed_s = profile.elapsed_s(x_mm)
    fast = on_row & (profile.speeds_mm_s(elapsed_s) > profile.acceleration_mm_s2 * profile.ramp_s / 2)
    if fast.sum() < FEWEST_REPORTS:
        return None
    slowness = _slope(elapsed_s[fast], asked_s[fast])
    if not abs(slowness - 1) <= MOST_RATE_ERROR:
        return None
    starts_s = (asked_s - elapsed_s * slowness)[fast]
    usual_s, start_s = np.quantile(starts_s, [PROMPT / 2, PROMPT]).tolist()
    spread_s = start_s - usual_s

    slack_s = float(np.clip(4 * spread_s, *SLACK_S))
    since_s = (asked_s - start_s) / slowness
    least_mm, most_mm = (
        profile.heading * profile.motor_mm(since_s + off_s) for off_s in (-SLACK_S[0], slack_s)
    )
    agrees = (least_mm - SLACK_MM <= profile.heading * x_mm) & (profile.heading * x_mm <= most_mm + SLACK_MM)
    during = (since_s > -SINCE_REST_S) & (since_s < profile.total_s + SINCE_REST_S)

    stretches = np.array_split(np.arange(len(starts_s)), max(1, len(starts_s) // STRETCH))
    strays_s = np.array([np.quantile(starts_s[stretch], PROMPT) - start_s for stretch in stretches])
    return Trajectory(
        profile,
        start_s,
        1 / slowness,
        float(trips_s[fast].min()),
        asked_s[on_row & agrees & during],
        np.array([asked_s[fast][stretch].mean() for stretch in stretches]),
        np.hypot(strays_s, 2 * spread_s / math.sqrt(len(starts_s))),
    )


def _slope(x: Array, y: Array) -> float:
    """The median over pairs half the series apart, which a few wrong points do not move."""
    half = len(x) // 2
    run, rise = x[-half:] - x[:half], y[-half:] - y[:half]
    return float(np.median(rise / np.where(run > 0, run, 1e-9)))
