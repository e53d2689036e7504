"""Takes a leg's samples, and retakes what failed."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

import numpy as np

from ...common.arrays import Array
from ...labelling.checks.checker import NEVER_THE_CHANNEL, Finding
from ...labelling.records import State
from ..engine.instrument import UnusableCsiError
from ..engine.judge_and_store import ODDITIES, Intake
from ..engine.labeller import Measurement
from ..engine.run import Run
from ..planning.fly_lines import tour
from ..planning.plan import Plan
from .confirmation import Confirmation
from .fly.flyer import Flyer
from .remaining import Remaining, Unconfirmed

KEPT_FAILURES = 4  # of one stop; a long wait for a silent user would fill the disk with the rest


class Recorder:
    def __init__(
        self, run: Run, plan: Plan, ledger: Remaining, guard: Confirmation, flyer: Flyer | None
    ) -> None:
        self._flyer = flyer
        self._run, self._plan, self._ledger, self._guard = run, plan, ledger, guard
        # A replay's CSI says nothing of slips, so the read-back is all the evidence there will be.
        self._intake = Intake(run, state=State.PROVISIONAL if run.follows_tables else State.CONFIRMED)

    def restart(self) -> None:
        self._intake.restart()

    def record(self, stops: list[int]) -> bool:
        """False if a reference, called for by a break in the CSI, found something astray."""
        if self._flyer:
            if lines := self._flyer.lines(stops):
                self._fly(self._flyer, lines)
                return True
            stops = tour(self._plan, stops, np.array(self._run.fleet.target_mm))
        for shot in self._step_through(stops):
            if (failed := self._take(shot)) and not self._retake(shot.point, failed):
                return False
        return True

    def _fly(self, flyer: Flyer, lines: list[Array]) -> None:
        """A stop's spare shot is its retake. What fails again stays missing, as going back costs a row.

        Two failures in a row are a slip, a person or a fault, and call for the reference at once.
        """
        failed: dict[int, Finding] = {}
        for stop, shots in groupby(flyer.shots(lines), attrgetter("point")):
            before, failed = failed, {}
            for shot in shots:
                if self._ledger.needed(stop, self._run.fleet.active):
                    failed = self._take(shot)
            if before.keys() & failed.keys():
                return

    def _step_through(self, stops: list[int]) -> Iterator[Measurement]:
        """Each shot is handed over while the tables are on their way to the next."""
        run = self._run
        for stop, following in zip(stops, [*stops[1:], None], strict=True):
            shot = self._shoot(stop)
            if following is not None and not run.watch.wants_attention():
                run.fleet.start_move(run.fleet.everyone(self._plan.targets_mm[following]))
            yield shot

    def _shoot(self, stop: int) -> Measurement:
        run = self._run
        if not run.fleet.moving:
            run.checkpoint()
        run.fleet.move(run.fleet.everyone(self._plan.targets_mm[stop]))
        return run.instrument.measure(stop)

    def _take(
        self, shot: Measurement, acceptable: Finding | None = None, keep_failures: bool = True
    ) -> dict[int, Finding]:
        """Stores those of a shot's samples that are missing, and gives the failures."""
        tables = self._ledger.needed(shot.point, self._run.fleet.active)
        sample_ids, failed = self._intake.take(shot, tables, acceptable, keep_failures=keep_failures)
        for table, sample_id in sample_ids.items():
            self._ledger.add(
                table, Unconfirmed(sample_id, shot.point, shot.readback_mm[table]), self._intake.state
            )
        return failed

    def _retake(self, stop: int, failed: dict[int, Finding]) -> bool:
        run, acceptable = self._run, ODDITIES
        with run.watch.phase("retaking"):
            for attempt in run.instrument.attempts(run.checks.recovery_s):
                if not (failed := self._take(self._shoot(stop), acceptable, attempt < KEPT_FAILURES)):
                    return True
                usable = [finding for finding in failed.values() if not finding & NEVER_THE_CHANNEL]
                if usable and (Finding.BREAK not in acceptable or attempt % KEPT_FAILURES == 0):
                    if not self._guard.confirm(after_break=Finding.BREAK in usable):
                        return False
                    acceptable |= Finding.BREAK
        raise UnusableCsiError(failed)
