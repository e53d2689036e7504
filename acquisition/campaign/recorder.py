"""Takes a batch's samples, retakes what failed, and rejects those that a late station leaves in doubt."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager

import numpy as np

from ...common.arrays import Array
from ...labelling.findings import NEVER_THE_CHANNEL, Finding
from ...labelling.records import State
from ..engine.errors import UnusableCsiError
from ..engine.judge_and_store import ODDITIES, Intake
from ..engine.labeller import Measurement
from ..engine.run import Run
from ..planning.fly_lines import tour
from ..planning.plan import Plan
from ..slips.position_check import PositionCheck
from ..slips.provisional import Unconfirmed
from ..stations.absence import is_returning
from ..stations.partial import PartialSamples
from .fly.flyer import Flyer
from .more_captures import MoreCaptures
from .remaining import Remaining

KEPT_FAILURES = 4  # of one point; a long wait for a silent user would fill the disk with the rest


class Recorder:
    def __init__(
        self,
        run: Run,
        plan: Plan,
        remaining: Remaining,
        positions: PositionCheck,
        flyer: Flyer | None,
        more: MoreCaptures,
        partial: PartialSamples,
    ) -> None:
        self._run, self._plan, self._flyer, self._more = run, plan, flyer, more
        self._remaining, self._positions, self._partial = remaining, positions, partial
        self._instrument, self._fresh = run.instrument, run.instrument.fresh
        # A replay's CSI says nothing of slips, so the read-back is all the evidence there will be.
        self._intake = Intake(run, state=State.PROVISIONAL if run.follows_tables else State.CONFIRMED)
        self._intake.make_room = partial.make_room
        # By table, the first sample since the station was last seen to be on time,
        self._first_id: dict[int, int] = {}
        self._first_unshown_id: dict[int, int] = {}  # the first of those that was not shown to be fresh,
        self._last_id: dict[int, int] = {}  # and the first at the last place, which may only look fresh
        self._last_mm: dict[int, list[float]] = {}
        self._table_of = run.rig.table_of

    def restart(self) -> None:
        self._intake.restart()
        self._fresh.forget_doubts()

    def record(self, points: list[int]) -> bool:
        """False if a reference, called for by a break in the CSI, found something out of place."""
        if self._flyer:
            if lines := self._flyer.lines(points):
                self._fly(self._flyer, lines)
                return True
            points = tour(self._plan, points, np.array(self._run.fleet.target_mm))
        for measurement in self._step_through(points):
            if (failed := self._take(measurement)) and not self._retake(measurement.point, failed):
                return False
        self._check_on_time(held_still=self._fresh.holds_still(self._instrument.move_s))
        return True

    def _fly(self, flyer: Flyer, lines: list[Array]) -> None:
        """What fails stays missing for now, as going back costs a row.

        Two failures in a row are a slip, a person or a fault, and call for the reference at once.
        """
        failed: dict[int, Finding] = {}
        troubled = False
        with self._rejecting_if_late(self._first_id):
            for measurement in flyer.shots(lines):
                before, failed = failed, self._take(measurement)
                if troubled := bool(before.keys() & failed.keys()):
                    break
        self._check_on_time(held_still=flyer.unbroken and not troubled)

    def _step_through(self, points: list[int]) -> Iterator[Measurement]:
        """Each measurement is handed over while the tables are on their way to the next."""
        run = self._run
        for point, following in zip(points, [*points[1:], None], strict=True):
            measurement = self._measure(point)
            if is_returning(run):  # the batch ends here, so that the station misses no more
                yield measurement
                return
            if following is not None and not run.watch.wants_attention():
                run.fleet.start_move(run.fleet.everyone(self._plan.targets_mm[following]))
            yield measurement

    def _measure(self, point: int) -> Measurement:
        run = self._run
        if not run.fleet.moving:
            run.checkpoint()
        run.fleet.move(run.fleet.everyone(self._plan.targets_mm[point]))
        with self._rejecting_if_late(self._last_id | self._first_unshown_id):
            measurement = self._instrument.measure(point)
        self._more.take(measurement, self._remaining.needed(point, run.recording))
        return measurement

    def _check_on_time(self, *, held_still: bool) -> None:
        """Before samples may be confirmed. Makes an excursion if anything has called for one."""
        if not held_still or self._first_unshown_id:
            self._run.fleet.finish_move()
            with self._rejecting_if_late(self._first_unshown_id if held_still else self._first_id):
                self._instrument.check_on_time()
        self._forget_ids()

    def _forget_ids(self) -> None:
        for ids in self._first_id, self._first_unshown_id, self._last_id:
            ids.clear()

    @contextmanager
    def _rejecting_if_late(self, first_ids: dict[int, int]) -> Generator[None]:
        lapses = self._fresh.lapses
        try:
            yield
        finally:
            if self._fresh.lapses != lapses:
                for table, first_id in first_ids.items():
                    rejected = self._remaining.reject(table, first_id, Finding.STALE.describe())
                    self._run.watch.status.retaken += len(rejected)
                self._forget_ids()

    def _take(
        self, measurement: Measurement, acceptable: Finding | None = None, keep_failures: bool = True
    ) -> dict[int, Finding]:
        """Stores those of a measurement's samples that are missing, and gives the failures."""
        point, intake = measurement.point, self._intake
        tables = self._remaining.needed(point, self._run.recording)
        tables = self._partial.worth_taking(point, tables, measurement.frame.missing_stations)
        sample_ids, failed = intake.take(measurement, tables, acceptable, keep_failures=keep_failures)
        fresh = measurement.fresh_by_table
        for rider, sample_id in sample_ids.items():
            table = self._table_of[rider]
            entry = Unconfirmed(sample_id, point, measurement.readback_mm[table])
            self._remaining.add(rider, entry, intake.state)
            self._first_id.setdefault(table, sample_id)
            place_mm = measurement.commanded_mm[table].tolist()
            if table not in self._last_id or self._last_mm[table] != place_mm:
                self._last_id[table], self._last_mm[table] = sample_id, place_mm
            if not fresh[table]:
                self._first_unshown_id.setdefault(table, sample_id)
        return failed

    def _retake(self, point: int, failed: dict[int, Finding]) -> bool:
        run, acceptable = self._run, ODDITIES
        with run.watch.phase("retaking"):
            for attempt in self._instrument.attempts_without(self._intake.stations_at_fault):
                if not (failed := self._take(self._measure(point), acceptable, attempt < KEPT_FAILURES)):
                    if Finding.BREAK in acceptable:  # a position check came between, and the room has drifted
                        self._intake.restart()
                    return True
                if attempt == 1:
                    self._instrument.dismiss_false_leaks(failed)
                    if run.slots:
                        run.slots.dismiss(failed)
                usable = [finding for finding in failed.values() if not finding & NEVER_THE_CHANNEL]
                if usable and (Finding.BREAK not in acceptable or attempt % KEPT_FAILURES == 0):
                    self._check_on_time(held_still=True)
                    if not self._positions.confirm(after_break=Finding.BREAK in usable):
                        return False
                    acceptable |= Finding.BREAK
        raise UnusableCsiError(failed)
