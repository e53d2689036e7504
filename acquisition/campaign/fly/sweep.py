"""One sweep of all tables at once: starting them in step, following their reports, and timing captures."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from ....common import clock
from ....common.arrays import Array
from ....common.clock import sleep_until
from ....rig.radio import Frame
from ....rig.table import MotionReport
from ...engine.run import Run
from ...engine.timed_captures import TimedCaptures, punctual
from .lag_and_sway import Response
from .trajectory_fit import MOST_RATE_ERROR, Profile, Trajectory, fit_course

REPORT_EVERY_S = 0.04
POLL_S = 0.002
FOLLOWED_REPORTS = 5
TOO_LATE_S = 0.02  # for a capture to be worth asking for
LAST_REPORT_S = 0.3  # the longest wait for a report from after the last capture


@dataclass(frozen=True)
class Timing:
    """What earlier sweeps have shown of one table."""

    delay_s: float = 0  # from sending a move to its start
    rate: float = 1
    round_trip_s: float = 0
    response: Response = field(default_factory=Response)


@dataclass(frozen=True)
class Swept:
    frames: list[Frame]
    crossings: list[int]  # of each frame; one that had passed before the station was free has none
    times_s: Array  # of the middle of each frame's capture
    courses: dict[int, Trajectory]  # by table; absent if its reports were of no use
    sent_s: dict[int, float]


def plan_profiles(
    run: Run, ends_x_mm: Mapping[int, float], speeds_mm_s: Mapping[int, float]
) -> dict[int, Profile]:
    """From where the tables now stand."""
    fleet, profiles = run.fleet, dict[int, Profile]()
    for table, end_x_mm in ends_x_mm.items():
        profiles[table] = Profile(
            tuple(fleet.readback_mm[table].tolist()),
            end_x_mm,
            speeds_mm_s[table],
            fleet.facts[table].along_x[1],
            tuple((fleet.carriages_mm() - fleet.readback_mm)[table].tolist()),
            fleet.backlash_mm(table)[0],
        )
    return profiles


class _Follower:
    """One table under way."""

    def __init__(self, run: Run, table: int, profile: Profile, timing: Timing, crossings_s: Array) -> None:
        self._fleet, self.table, self.profile, self._timing = run.fleet, table, profile, timing
        self._crossings_s: list[float] = (crossings_s / timing.rate + timing.response.lag_s).tolist()
        slowed = profile.speed_mm_s < run.fleet.facts[table].along_x[0]
        end_mm = profile.end_x_mm, *run.fleet.target_mm[table][1:]
        self.move = end_mm, profile.speed_mm_s if slowed else None
        self.reports: list[MotionReport] = []
        self.sent_s = 0.0
        self._starts_s = deque[float](maxlen=FOLLOWED_REPORTS)
        self._ask_at_s = 0.0

    def way_s(self, crossing: int) -> float:
        return self._timing.delay_s + self._crossings_s[crossing]

    def launch(self) -> None:
        self._fleet.launch(self.table, *self.move)
        self.sent_s = clock.monotonic()
        self._starts_s.extend([self.sent_s + self._timing.delay_s] * FOLLOWED_REPORTS)

    def due_s(self, crossing: int) -> float:
        return sorted(self._starts_s)[-2] + self._crossings_s[crossing]

    def poll(self) -> None:
        if clock.monotonic() < self._ask_at_s:
            return
        if report := self._fleet.poll_motion(self.table):
            self.reports.append(report)
            self._ask_at_s = report.asked_ns / 1e9 + REPORT_EVERY_S
            elapsed_s, profile = float(self.profile.elapsed_s(report.position_mm[0])), self.profile
            if profile.ramp_s / 2 < elapsed_s < profile.total_s - profile.ramp_s / 2:
                self._starts_s.append(report.asked_ns / 1e9 - elapsed_s / self._timing.rate)

    def reported_since(self, time_s: float) -> bool:
        """If not, it is asked at the next poll."""
        self._ask_at_s = 0
        return bool(self.reports) and self.reports[-1].asked_ns / 1e9 > time_s


@punctual()
def sweep(
    run: Run,
    profiles: Mapping[int, Profile],
    timings: Mapping[int, Timing],
    crossings_s: Mapping[int, Array],
    captures: TimedCaptures,
) -> Swept:
    """Captures as the tables reach `crossings_s` of their profiles. They end read back and at rest."""
    followers = [
        _Follower(run, table, profiles[table], timings[table], crossings_s[table]) for table in profiles
    ]
    count, half_s = len(next(iter(crossings_s.values()))), (run.hardware.radio.capture_ns or 0) / 2e9
    _launch(run, followers, count // 2)
    taken = _capture(captures, followers, count, half_s)
    ended_s = clock.monotonic()
    while clock.monotonic() < ended_s + LAST_REPORT_S and (
        waiting := [follower for follower in followers if not follower.reported_since(ended_s)]
    ):
        _poll_until(waiting, clock.monotonic() + 2 * POLL_S)
    run.fleet.finish_move()
    return Swept(
        [frame for _, frame in taken],
        [crossing for crossing, _ in taken],
        np.array([frame.monotonic_ns / 1e9 + half_s for _, frame in taken]),
        {f.table: course for f in followers if (course := fit_course(f.profile, f.reports))},
        {f.table: f.sent_s for f in followers},
    )


def _launch(run: Run, followers: list[_Follower], middle: int) -> None:
    """So that all reach the middle crossing together."""
    run.fleet.prepare_launch({follower.table: follower.move for follower in followers})
    sleep_until(run.instrument.settled_ns())
    meeting_s = clock.monotonic() + max(follower.way_s(middle) for follower in followers)
    for follower in sorted(followers, key=lambda follower: -follower.way_s(middle)):
        sleep_until(round(1e9 * (meeting_s - follower.way_s(middle))))
        follower.launch()


def _capture(
    captures: TimedCaptures, followers: list[_Follower], count: int, half_s: float
) -> list[tuple[int, Frame]]:
    """A station that keeps failing is left to the next capture at rest, which calls for recovery."""
    frames: list[tuple[int, Frame]] = []
    latest_s = clock.monotonic() + (1 + MOST_RATE_ERROR) * max(f.profile.total_s for f in followers)
    for crossing in range(count):
        due_s = median(follower.due_s(crossing) for follower in followers)
        ask_s = min(due_s - half_s - captures.lead_s, latest_s)
        _poll_until(followers, ask_s)
        if clock.monotonic() < ask_s + TOO_LATE_S and (taken := captures.capture(round(ask_s * 1e9))):
            frames.append((crossing, taken[0]))
    return frames


def _poll_until(followers: list[_Follower], time_s: float) -> None:
    while True:
        for follower in followers:
            follower.poll()
        if time_s - clock.monotonic() < 1.5 * POLL_S:
            return
        clock.sleep(POLL_S)
