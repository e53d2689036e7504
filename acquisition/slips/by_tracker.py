"""A tracker as a gauge: markers on the carriage show where it is, with no trip and no help from the radio.

Just after homing, the table visits nine places, or a gantry 27, which ties its coordinates to what the
tracker sees. So its frame need not be known, nor where on the carriage the markers are.
"""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import product

import numpy as np

from ...common import clock
from ...common.arrays import Array, Place
from ...labelling.dsp.fingerprint import Slip
from ...labelling.tracker.track import Track
from ..devices.live_tracker import NO_LEVER
from ..engine.events import Event
from ..engine.run import Run
from ..planning.plan import Plan
from ..stage import ANGLE
from .provisional import Provisional, Unconfirmed
from .references import SIGMAS_TO_SHOW

SHORTEST_SIDE_MM, MARGIN_MM = 50, 5
LEAST_SIGMA_MM = 0.03
FEWEST_PLACES = 7 / 9  # as a share
MOST_TRIES = 4
# A sample's rest is looked for at these times after it, as the tracker's latency is not known.
AFTER_S = np.arange(-0.12, 0.3, 0.01)
POOLED = 4  # of those times
SAME_STOP_MM = 3  # a rest this near to a label is that stop's, unless another stop is nearer
SEEN_ELSEWHERE = "the tracker saw its table elsewhere"


@dataclass(frozen=True)
class _Mapping:
    """From a table's coordinates to where the tracker sees its markers."""

    axes: Array  # (the table's axes, 3)
    origin_mm: Array
    sigma_mm: float

    def miss_mm(self, seen_mm: Array, carriage_mm: Array) -> Array:
        """(..., axes): the carriage minus its counter."""
        return (seen_mm - self.origin_mm) @ np.linalg.pinv(self.axes) - carriage_mm


class TrackerGauge:
    def __init__(self, run: Run, plan: Plan) -> None:
        self._run, self._tracker = run, run.hardware.tracker
        self._bodies = {table: body for table in run.fleet.active if (body := run.rig.tables[table].body)}
        self._mappings: dict[int, _Mapping] = {}
        self._screened_id = -1
        self._tries = Counter[tuple[int, int]]()  # by table and point
        for table in self._bodies:
            if ANGLE in run.fleet.stages[table].axes:
                raise run.rig.error(
                    f"tables[{table}].body", "a tracker cannot watch a turntable; leave it out"
                )
        if self._tracker and self._bodies:
            self._tracker.follow(list(self._bodies.values()), run.watch.sleep)
            with run.watch.phase("matching the tracker"):
                self._learn(plan)

    def finest_mm(self, table: int) -> float:
        """The smallest slip that it rules out."""
        return SIGMAS_TO_SHOW * self._mappings[table].sigma_mm if table in self._mappings else math.inf

    def measure(self, tables: list[int]) -> dict[int, Slip]:
        """Of those that it sees now, where they stand."""
        seen_mm = self._seen_mm([table for table in tables if table in self._mappings])
        return {
            table: Slip(
                self._mappings[table].miss_mm(mm, self._carriage_mm(table)), self._mappings[table].sigma_mm
            )
            for table, mm in seen_mm.items()
        }

    def screen(self, samples: Provisional) -> bool:
        """Rejects each new sample at which its table was seen at rest elsewhere. False if there was one."""
        run, now_ns, all_stand = self._run, clock.monotonic_ns(), True
        if not (self._tracker and self._mappings):
            return True
        run.watch.sleep(float(AFTER_S[-1]))
        for table, mapping in self._mappings.items():
            entries = samples.unconfirmed[table]
            new = [entry.sample_id for entry in entries if entry.sample_id > self._screened_id]
            if not (new and (track := self._tracker.track(self._bodies[table], now_ns))):
                continue
            labels = run.store.labels(sample_ids=new)
            off_mm = self._off_mm(table, track, labels, run.instrument.utc_ns(now_ns))
            if (off := off_mm > run.checks.limit_mm + 2 * mapping.sigma_mm).any():
                ids, all_stand = set(labels["sample_id"][off].tolist()), False
                self._reject(samples, table, [entry for entry in entries if entry.sample_id in ids])
                message = f"the tracker saw it up to {off_mm[off].max():.2g} mm off at {len(ids)} samples"
                run.log(Event.RETAKE, f"table {run.name_of(table)}: {message}", table)
        self._screened_id = samples.newest_id()
        self._tracker.forget(now_ns)
        return all_stand

    def _carriage_mm(self, table: int) -> Array:
        fleet = self._run.fleet
        return fleet.stages[table].own(fleet.carriages_mm()[table])

    def _reject(self, samples: Provisional, table: int, entries: list[Unconfirmed]) -> None:
        """A point at which something always pulls the carriage aside is left empty in the end."""
        self._tries.update({(table, entry.point) for entry in entries})
        self._run.watch.status.retaken += len(entries)
        for retake in True, False:
            own = [entry for entry in entries if retake == (self._tries[table, entry.point] < MOST_TRIES)]
            samples.reject_these(table, own, SEEN_ELSEWHERE, retake=retake)

    def _off_mm(self, table: int, track: Track, labels: Array, zero_utc_ns: int) -> Array:
        """How near to each label the carriage rested. NaN if it was not seen at rest, or was flown."""
        stage, time_s = self._run.fleet.stages[table], (labels["time_ns"] - zero_utc_ns) / 1e9
        home_mm, *ends_mm = stage.to_room(stage.place(np.eye(len(stage.axes) + 1, len(stage.axes), -1)))
        to_table = np.asarray(np.linalg.pinv(np.subtract(ends_mm, home_mm)), float)
        labelled_mm: Array = (labels["position_mm"] - home_mm) @ to_table
        misses_mm = self._mappings[table].miss_mm(
            track.positions_at(time_s[:, None] + AFTER_S), labelled_mm[:, None]
        )
        pooled_mm = np.lib.stride_tricks.sliding_window_view(misses_mm, POOLED, axis=1).mean(axis=-1)
        short_mm, long_mm = (self._rests_mm(pooled_mm, lag) for lag in (POOLED, 2 * POOLED))
        # A carriage that is bumped rests at two places, and the capture may be from either.
        steps_mm = np.linalg.norm(np.diff(labelled_mm, axis=0), axis=1)
        near_mm = steps_mm[steps_mm > self._run.checks.limit_mm / 2].min(initial=2 * SAME_STOP_MM) / 2
        farthest_mm = np.fmax.reduce(np.where(long_mm < near_mm, long_mm, np.nan), axis=1)
        off_mm = np.fmax(np.fmin.reduce(short_mm, axis=1), farthest_mm)
        return np.where(labels["speed_mm_s"] == 0, off_mm, np.nan)

    def _rests_mm(self, misses_mm: Array, lag: int) -> Array:
        """From (samples, times, axes): the size of each miss that held for so many times, else NaN."""
        early_mm, late_mm = misses_mm[:, :-lag], misses_mm[:, lag:]
        resting = np.linalg.norm(late_mm - early_mm, axis=2) < self._run.checks.limit_mm / 2
        return np.where(resting, np.linalg.norm(early_mm + late_mm, axis=2) / 2, np.nan)

    def _seen_mm(self, tables: list[int]) -> dict[int, Array]:
        if not (self._tracker and tables):
            return {}
        found = self._tracker.at_rest_mm({self._bodies[table]: NO_LEVER for table in tables}, clock.sleep)
        return {table: found[self._bodies[table]][0] for table in tables if self._bodies[table] in found}

    def _learn(self, plan: Plan) -> None:
        """A table that cannot home may have slipped since the dataset's first run, so it keeps that run's."""
        run, fleet = self._run, self._run.fleet
        for table in filter(fleet.manual, self._bodies):
            if kept := run.store.arrays(f"tracker-mapping/{table}"):
                self._mappings[table] = _Mapping(kept["axes"], kept["origin_mm"], float(kept["sigma_mm"]))
        if not (tables := [table for table in self._bodies if table not in self._mappings]):
            return
        run.home(tables)
        visits: dict[int, list[Array]] = {table: [] for table in tables}
        tours_mm = {table: self._tour_mm(plan, table) for table in tables}
        for stop in range(max(map(len, tours_mm.values()))):
            run.checkpoint(fleet.crossing_s())
            going = {table: tour_mm[stop] for table, tour_mm in tours_mm.items() if stop < len(tour_mm)}
            fleet.move(going, one_sided=True)
            for table, seen_mm in self._seen_mm(list(going)).items():
                visits[table].append(np.append(self._carriage_mm(table), seen_mm))
        for table, own in visits.items():
            if len(own) < round(FEWEST_PLACES * (places := len(tours_mm[table]))):
                seen = f"the tracker saw it at only {len(own)} of {places} places"
                raise run.rig.error(f"tables[{table}].body", f"{seen}; free the view, or leave body out")
            self._mappings[table] = mapping = self._fit(table, *np.split(np.array(own), [-3], axis=1))
            run.store.put_arrays(f"tracker-mapping/{table}", vars(mapping))
            message = (
                f"the tracker shows slips of table {run.name_of(table)} from {self.finest_mm(table):.2g} mm"
            )
            run.log(Event.TRACKED, message, table)

    def _tour_mm(self, plan: Plan, table: int) -> list[Place]:
        """In the box around the table's points."""
        floor, stage = self._run.fleet.floors[table], self._run.fleet.stages[table]
        points_mm, axes = stage.own(plan.targets_mm[:, table]), len(stage.axes)
        farthest_mm = stage.own(floor.travel_mm) - MARGIN_MM
        high_mm = np.minimum(np.maximum(points_mm.max(axis=0), MARGIN_MM + SHORTEST_SIDE_MM), farthest_mm)
        low_mm = np.maximum(np.minimum(points_mm.min(axis=0), high_mm - SHORTEST_SIDE_MM), MARGIN_MM / 2)
        shares = np.array(list(product(np.linspace(0, 1, 9 if axes == 1 else 3), repeat=axes)))
        tour_mm = map(tuple, stage.place(low_mm + shares * (high_mm - low_mm)).round(2).tolist())
        return [floor.nearest(place_mm, MARGIN_MM) if floor.zones else place_mm for place_mm in tour_mm]

    def _fit(self, table: int, carriages_mm: Array, seen_mm: Array) -> _Mapping:
        """Raises if the markers did not move as the rig file says that the table does."""
        run, entry, stage = self._run, self._run.rig.tables[table], self._run.fleet.stages[table]
        assert self._tracker
        seen_ways, said_ways = (
            mm[:, None] - mm for mm in (seen_mm, stage.to_room(stage.place(carriages_mm)))
        )
        if self._tracker.entry.residual_mm is None:  # with an unknown frame, only lengths can be compared
            seen_ways, said_ways = (
                np.linalg.norm(ways, axis=2, keepdims=True) for ways in (seen_ways, said_ways)
            )
        differs_mm = float(np.linalg.norm(seen_ways - said_ways, axis=2).max())
        if differs_mm > 2 * math.hypot(run.checks.limit_mm, self._tracker.entry.off_mm, entry.relative_mm):
            raise run.rig.error(
                f"tables[{table}]",
                f"the tracker saw {entry.body!r} move up to {differs_mm:.3g} mm otherwise than the rig file "
                "says. Check that this body is on this carriage, and the table's steps/mm; then survey it",
            )
        design = np.column_stack([carriages_mm, np.ones(len(carriages_mm))])
        fitted = np.linalg.lstsq(design, seen_mm)[0]
        misses_mm = _Mapping(fitted[:-1], fitted[-1], 0).miss_mm(seen_mm, carriages_mm)
        # The fit has an error of its own, which is greatest at the corners.
        sigma_mm = 1.2 * math.sqrt(np.sum(misses_mm**2) / (misses_mm.size - len(fitted) * len(stage.axes)))
        return _Mapping(fitted[:-1], fitted[-1], max(sigma_mm, LEAST_SIGMA_MM))
