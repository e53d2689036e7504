"""Measurements taken in flight, for the recorder to judge and store as it does any others."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from itertools import chain

import numpy as np

from ....common.arrays import Array
from ....rig.motion import move_time_s
from ...engine.events import Event
from ...engine.labeller import Measurement
from ...engine.run import Run
from ...engine.timed_captures import StationPace, TimedCaptures
from ...planning.campaign_file import CampaignFile
from ...planning.fly_lines import find_lines
from ...planning.fly_speed import off_grid_mm, rate_limit_mm_s, stepping_mm_s, tolerance_limit_mm_s
from ...planning.plan import Plan
from .measure_lag import CannotFly, calibrate
from .sweep import POLL_S, Swept, Timing, plan_profiles, sweep

PROBES = 30  # captures that time the station
TRIALS = 2  # before a rig is refused, as someone may have walked through the first
FLIGHTS = 3  # over one point; after that it is taken standing still
HELD_BYTES = 120_000_000  # a line's frames wait in memory until it has ended well
UNSEEN_PLAY_MM = 0.03  # backlash that the rig file does not state, which the CSI cannot tell from lag
RATE_MEMORY_S = 5  # a sweep of this length counts as much as all before it


class Flyer:
    def __init__(
        self, run: Run, campaign: CampaignFile, plan: Plan, references_mm: Callable[[], Array]
    ) -> None:
        if run.hooks.has("after_move"):
            problem = 'is "fly", but a capture in flight cannot wait for the after_move hook'
            raise campaign.error("motion.mode", f'{problem}; remove it, or set mode = "step" and a new --out')
        self._run, self._campaign, self._plan = run, campaign, plan
        self._flights = np.zeros(len(plan), np.int8)
        self._most_frames = max(HELD_BYTES // (8 * math.prod(run.hardware.radio.shape)), 16)
        self._row_mm = float(np.ptp(plan.targets_mm[..., 0], axis=0).max())
        self._epoch: int | None = None
        self._station = StationPace(0, 0, 0)
        self._limit_mm_s = 0.0
        self._timings: dict[int, Timing] = {}
        self._references_mm = references_mm
        self._captures = TimedCaptures(run.instrument, run.log)
        self._failures = self._batches_to_step = 0
        # Whether every frame of the last `shots` came, and was unlike those before it. If not, the
        # station may have fallen behind unseen.
        self.unbroken = True

    def lines(self, points: list[int]) -> list[Array]:
        """What can be flown of these points. Measures first what flying needs, if that is not yet known.

        A rig that proves unable to fly is refused if nothing is recorded yet, and else steps for a while.
        """
        if self._batches_to_step:
            self._batches_to_step -= 1
            return []
        while True:
            try:
                lines = self._tried_lines(points)
                break
            except CannotFly as reason:
                self._epoch, self._failures = None, self._failures + 1
                if self._may_step():
                    self._batches_to_step = 2 ** (self._failures - 1) - 1
                    self._run.log(Event.RETAKE, f"stepping for now, since {reason}")
                    return []
                if self._failures >= TRIALS:
                    problem = f'is "fly", but {reason}; {reason.fix}; or set mode = "step" and a new --out'
                    raise self._campaign.error("motion.mode", problem) from reason
        self._failures = 0
        if not lines and not self._timings and not self._may_step():
            self._run.log(Event.RETAKE, "stepping, since these rows are too short to fly")
        parts = [
            part for line in lines for part in np.array_split(line, math.ceil(len(line) / self._most_frames))
        ]
        return parts if self._from_nearer_end(np.array(points))[0] == points[0] else parts[::-1]

    def shots(self, lines: list[Array]) -> Iterator[Measurement]:
        """Each line's come once it is swept, while the tables make for the next or for the reference."""
        fleet, self.unbroken = self._run.fleet, True
        for line, following in zip(lines, [*lines[1:], None], strict=True):
            shots = self._fly(line)
            may_move = not self._run.watch.wants_attention()
            if may_move and following is None:
                self._start_for_reference(min(int(line.max()) + 1, len(self._plan) - 1))
            elif may_move and following is not None:
                fleet.start_move(fleet.everyone(self._plan.targets_mm[self._from_nearer_end(following)[0]]))
            yield from shots
            if not self.unbroken:
                return

    def _tried_lines(self, points: list[int]) -> list[Array]:
        run, tables = self._run, self._run.fleet.active
        if self._epoch != run.epoch:  # a restarted radio may stamp its frames differently
            self._measure_station()
            self._epoch, self._timings = run.epoch, {}
        flyable = np.array(points)[self._flights[points] < FLIGHTS]
        speed_mm_s = min(self._speeds_mm_s(tables).values())
        lines = find_lines(self._plan, flyable, tables, self._campaign.grid.steps_mm[0], speed_mm_s)
        for line in sorted(lines, key=len, reverse=True):
            if set(self._moving(line)) - set(self._timings):
                self._calibrate(self._from_nearer_end(line))
        return lines

    def _may_step(self) -> bool:
        """A dataset that has begun must be finished. A twin with instant moves loses no time by stepping."""
        instant = self._run.hardware.radio.settings.get("twin", {}).get("realtime") is False
        return instant or any(map(len, self._run.store.done()))

    def _start_for_reference(self, next_point: int) -> None:
        """For the one that is least out of the way to the next row."""
        fleet, references_mm = self._run.fleet, self._references_mm()
        ends_mm = np.array([fleet.target_mm] * 2)
        ends_mm[1, :, 1:] = self._plan.targets_mm[next_point, :, 1:]
        ways_mm = np.abs(references_mm - ends_mm[:, None])[:, :, fleet.active].max((2, 3))
        detours_s = np.sum(move_time_s(ways_mm, *fleet.facts[fleet.active[0]].along_x), axis=0)
        fleet.start_move(fleet.everyone(references_mm[detours_s.argmin()]), one_sided=True)

    def _fly(self, line: Array) -> Iterator[Measurement]:
        """Its start is taken at rest. A crossing that was missed, or is too uncertain, gives none."""
        run, fleet, line = self._run, self._run.fleet, self._from_nearer_end(line)
        places_mm, speeds_mm_s = self._plan.targets_mm[line], self._speeds_mm_s(self._moving(line))
        length_mm = (len(line) - 1) * self._campaign.grid.steps_mm[0]
        run.checkpoint(fleet.crossing_s() + length_mm / min(speeds_mm_s.values()))
        fleet.move(fleet.everyone(places_mm[0]))
        first = run.instrument.measure(int(line[0]), before_flight=True)
        profiles = plan_profiles(run, {t: float(places_mm[-1, t, 0]) for t in speeds_mm_s}, speeds_mm_s)
        crossings_s = {t: profile.crossings_s(places_mm[1:, t, 0]) for t, profile in profiles.items()}
        self._flights[line] += 1
        failures = self._captures.failures
        swept = sweep(run, profiles, self._timings, crossings_s, self._captures)
        located = bool(swept.frames) and len(swept.courses) == len(profiles)
        self.unbroken &= located and failures == self._captures.failures
        flown = self._in_flight(first, line[1:][swept.crossings], swept) if located else ()
        return chain([first], flown)

    def _in_flight(self, first: Measurement, points: Array, swept: Swept) -> Iterator[Measurement]:
        run, commanded_mm = self._run, self._plan.targets_mm[points]
        carriages_mm = first.carriages_mm[None].repeat(len(points), 0)
        added_mm = np.zeros(carriages_mm.shape[:2])  # to the uncertainty of a table at rest
        speeds_mm_s = np.zeros_like(added_mm)
        near = np.ones(len(points), bool)
        for table, course in swept.courses.items():
            speeds_mm_s[:, table] = course.profile.speeds_mm_s(course.elapsed_s(swept.times_s))
            carriages_mm[:, table], added_mm[:, table] = self._locate(table, swept)
            near &= np.abs(carriages_mm - commanded_mm)[:, table, 0] <= off_grid_mm(self._campaign)
        sure = added_mm.max(1) <= self._campaign.motion.tolerance_mm
        self._learn(swept, sure.mean())
        uncertainties_mm = np.hypot(added_mm, first.uncertainty_mm)
        doubted = False
        for index, frame in enumerate(swept.frames):
            flown = replace(
                first,
                point=int(points[index]),
                frame=frame,
                csi=frame.csi(run.instrument.users),
                time_ns=run.instrument.utc_ns(frame.monotonic_ns),
                commanded_mm=commanded_mm[index],
                readback_mm=carriages_mm[index],
                carriages_mm=carriages_mm[index],
                uncertainty_mm=uncertainties_mm[index],
                speed_mm_s=speeds_mm_s[index],
            )
            # Every frame is judged: a station may fall behind at one that is of no use itself.
            judged = run.instrument.in_flight(flown)
            self.unbroken &= judged is not None
            if judged or run.checks.unchecked:
                if near[index] and sure[index] and not doubted:
                    yield judged or replace(flown, fresh=False)
                continue
            if not doubted:
                run.log(Event.RETAKE, "a frame in flight may be stale; the row's rest is taken again")
            doubted, self._flights[flown.point] = True, FLIGHTS  # only at rest can a doubt be settled

    def _locate(self, table: int, swept: Swept) -> tuple[Array, Array]:
        """The antenna at each frame, (frames, width), and the 95% uncertainty of that."""
        course, timing = swept.courses[table], self._timings[table]
        profile, elapsed_s = course.profile, course.elapsed_s(swept.times_s)
        antenna_mm = profile.carriage_mm(elapsed_s)
        antenna_mm[:, 0] += timing.response.ahead_mm(profile, elapsed_s)
        clock_s = np.array([frame.uncertainty_ns for frame in swept.frames]) / 1e9
        # If the link has become slower or quicker, up to half of that is on the questions' way.
        link_s = max(abs(course.round_trip_s - timing.round_trip_s) - POLL_S, 0) / 2
        doubt_s = np.sqrt((2 * course.sigma_s(swept.times_s)) ** 2 + clock_s**2 + link_s**2)
        timing_mm = doubt_s * profile.speeds_mm_s(elapsed_s).clip(min=1e-6)
        mechanics_mm = 2 * timing.response.sigma_mm(profile, elapsed_s)
        return antenna_mm, np.sqrt(timing_mm**2 + mechanics_mm**2 + UNSEEN_PLAY_MM**2)

    def _learn(self, swept: Swept, sure_share: float) -> None:
        """A long sweep shows a board's rate far better than the calibration did."""
        if sure_share < 0.5:
            self._epoch = None  # something has changed: measure again
            return
        for table, course in swept.courses.items():
            timing, weight = self._timings[table], course.profile.total_s**2
            rate = timing.rate + (course.rate - timing.rate) * weight / (weight + RATE_MEMORY_S**2)
            self._timings[table] = replace(timing, rate=rate)

    def _moving(self, line: Array) -> list[int]:
        first_mm, last_mm = self._plan.targets_mm[line[[0, -1]], :, 0]
        return [table for table in self._run.fleet.active if first_mm[table] != last_mm[table]]

    def _from_nearer_end(self, line: Array) -> Array:
        fleet = self._run.fleet
        away_mm = np.abs(self._plan.targets_mm[line[[0, -1]]] - fleet.target_mm)[:, fleet.active].max((1, 2))
        return line[::-1] if away_mm[1] < away_mm[0] else line

    def _speeds_mm_s(self, tables: list[int]) -> dict[int, float]:
        """What to ask of each board, so that all really move alike."""
        facts = self._run.fleet.facts
        rates = {table: self._timings.get(table, Timing()).rate for table in tables}
        asked_mm_s = min(self._limit_mm_s, *(facts[table].along_x[0] for table in tables))
        if (max(rates.values()) - min(rates.values())) * self._row_mm < off_grid_mm(self._campaign):
            return dict.fromkeys(tables, asked_mm_s)
        return {table: asked_mm_s * min(rates.values()) / rate for table, rate in rates.items()}

    def _measure_station(self) -> None:
        run, campaign, radio = self._run, self._campaign, self._run.hardware.radio
        if radio.capture_ns is None or radio.time_uncertainty_ns is None:
            raise CannotFly("the station no longer states its timing", "add that to its `describe` reply")
        with run.watch.phase("timing flight"):
            self._station = station = self._captures.measure_pace(PROBES)
        self._limit_mm_s = min(
            rate_limit_mm_s(campaign, station.exchange_s, station.jitter_s),
            tolerance_limit_mm_s(campaign, radio.capture_ns / 1e9, radio.time_uncertainty_ns / 1e9),
        )
        stepping = min(
            stepping_mm_s(campaign, *f.along_x, station.exchange_s) for f in run.fleet.facts.values()
        )
        if self._limit_mm_s < stepping:
            raise CannotFly(
                f"the station's pace allows only {self._limit_mm_s:.2g} mm/s, less than stepping",
                "make its captures quicker and more punctual",
            )

    def _calibrate(self, line: Array) -> None:
        run, speeds_mm_s = self._run, self._speeds_mm_s(self._moving(line))
        with run.watch.phase("timing flight"):
            line_mm, exchange_s = self._plan.targets_mm[line], self._station.exchange_s
            timings = calibrate(run, line_mm, speeds_mm_s, self._captures, exchange_s, self._most_frames)
        for table, timing in timings.items():
            response = timing.response
            doubt_mm = 2 * math.hypot(response.lag_sigma_s * speeds_mm_s[table], response.cruise_sigma_mm)
            if (doubt_mm := math.hypot(doubt_mm, UNSEEN_PLAY_MM)) > 0.8 * self._campaign.motion.tolerance_mm:
                raise CannotFly(
                    f"the CSI gives table {run.name_of(table)}'s lag only to {doubt_mm:.2f} mm",
                    "raise motion.tolerance_mm, use more antennas or a better SNR",
                )
        self._timings |= timings
        record = {
            "epoch": run.epoch,
            "speed_mm_s": min(speeds_mm_s.values()),
            "station": asdict(self._station),
            "tables": {run.name_of(table): asdict(timing) for table, timing in timings.items()},
        }
        run.store.set_fact("flying", [*(run.store.fact("flying") or []), record])
        lags = ", ".join(f"{1e3 * timing.response.lag_s:.1f}" for timing in timings.values())
        run.log(Event.SURVEYED, f"flying at {record['speed_mm_s']:.3g} mm/s; the antennas lag by {lags} ms")
