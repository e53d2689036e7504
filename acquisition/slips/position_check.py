"""The position checks of one run: what is set up before recording, and when samples are confirmed."""

import math
from collections.abc import Callable

import numpy as np

from ...common.arrays import Array
from ...labelling.audit.mean_captures import SEES_LITTLE_FACT
from ...labelling.dsp.fingerprint import antenna_corrections
from ...labelling.evidence import Claim, Result
from ..engine.run import Run
from ..planning.plan import Plan
from .backlash import take_up_backlash
from .baseline import Baseline, take_baseline
from .by_homing import HomingGauge
from .by_limit_switch import SwitchGauge
from .by_tracker import TrackerGauge
from .driver import CHANGE_PENDING, Driver, Gauges, Occasion, RoomAccepted
from .first_bad_sample import keep_those_in_place
from .provisional import Provisional
from .references import References
from .sensitivity import REPLAYED, Sensitivity

BLUNT_SIGMA_MM = 1.0  # of one visit to a reference point


class PositionCheck:
    def __init__(
        self,
        run: Run,
        plan: Plan,
        samples: Provisional,
        *,
        accept_change: bool = False,
        in_flight_mm: float = 0,
        clear_the_floor: Callable[[], None] | None = None,
    ) -> None:
        """`clear_the_floor` makes it a walk-through's: it is called before tables move, with people about."""
        self._run, self._plan, self._samples = run, plan, samples
        self._accept_change, self._in_flight_mm = accept_change, in_flight_mm
        self._clear_the_floor = clear_the_floor
        self._driver: Driver | None = None
        self._references: References | None = None
        self._corrections: Array | None = None  # for the next baseline
        self._able = False

    @property
    def references_mm(self) -> Array:
        """(references, tables, width)."""
        assert self._references
        return self._references.baseline.centres_mm

    @property
    def corrections(self) -> Array:
        """(antennas,): from the antennas' gains now to those of the dataset's first baseline."""
        if not self._references or self._references.corrections is None:
            return np.ones(len(self._run.store.setup.antenna_positions_mm), np.complex64)
        return self._references.corrections * self._references.baseline.corrections

    def neighbours_tell(self, table: int) -> bool:
        """Whether the audit would show an error of this table that is gone by the next check."""
        assert self._driver and self._references
        return self._driver.gauges.sensitivity.neighbours_tell(table, self._references)

    def sees_little(self, table: int) -> bool:
        """Whether it has few antennas or no echoes, so that their shapes hardly show a shift."""
        assert self._references
        return self._references.few_antennas or self._references.usual_sigma_mm(table) > BLUNT_SIGMA_MM

    def hears_echoes(self, table: int) -> bool:
        """Whether the shapes of its antennas' responses tell a position at all."""
        assert self._references
        return self._references.usual_sigma_mm(table) < math.inf

    def begin(self) -> bool:
        """At the start, after a fault, and after `confirm` gave False. The tables are homed.

        Brings rig and room back to the baseline, or takes one. False if an epoch began, so that it is due
        again once the users have been checked.
        """
        run, epoch = self._run, self._run.epoch
        if not run.follows_tables:
            for table in run.fleet.active:
                for claim in Claim.POSITION, Claim.SAME_ROOM:
                    run.log.claim(claim, table, Result.CANNOT_TELL, REPLAYED)
            return True
        first, driver = self._driver is None, self._driver or self._set_up()
        if self._references:
            outdated, walk_through = self._references.baseline.outdated, bool(self._clear_the_floor)
            occasion = Occasion(
                last=outdated, room_matters=not outdated, accept_change=self._accept_change or walk_through
            )
            self._check(occasion)
        self._accept_change = False
        if not run.fleet.active or run.epoch != epoch:
            return False
        if self._references and self._references.baseline.outdated:
            self._drop_baseline(self._references)
        if not self._references:
            if not first:
                run.home(run.fleet.active)
            baseline, visits = take_baseline(run, self._plan, driver.gauges.switches, self._corrections)
            self._references = References(run, baseline)
            self._references.adopt(visits)
        if not self._able:
            driver.gauges.sensitivity.refuse_unless_able(self._references)
            self._able = True
            known: list[int] = run.store.fact(SEES_LITTLE_FACT) or []
            run.store.set_fact(
                SEES_LITTLE_FACT, sorted({*known, *filter(self.sees_little, run.fleet.active)})
            )
        limits_mm = {table: driver.gauges.sensitivity.limit_mm(table) for table in driver.homed_since_check()}
        with run.watch.phase("checking samples"):
            driver.start_anew(
                keep_those_in_place(run, self._plan, self._samples, self._references, limits_mm)
            )
        return True

    def confirm(self, *, after_break: bool = False, last: bool = False) -> bool:
        """Checks the tables, and confirms what that shows. False if recording must `begin` again.

        A break in the CSI calls for an answer now, and so does the `last` check before a run or a take ends.
        """
        if not self._references:
            return not self._run.follows_tables
        walk_through = bool(self._clear_the_floor)
        return self._check(Occasion(last=last, urgent=after_break, room_matters=not walk_through))

    def close(self) -> None:
        if self._references:
            self._references.baseline.save()

    def _set_up(self) -> Driver:
        run = self._run
        switches, homing = SwitchGauge(run), HomingGauge(run)
        backlash_mm = take_up_backlash(run, switches, self._plan.targets_mm[0])
        tracker = TrackerGauge(run, self._plan)
        sensitivity = Sensitivity(run, switches, homing, tracker, backlash_mm, self._in_flight_mm)
        gauges = Gauges(switches, homing, tracker, sensitivity)
        if baseline := Baseline.recall(run):
            self._references = References(run, baseline)
            self._references.on_alert = self._accept_change or bool(run.store.fact(CHANGE_PENDING))
        self._driver = Driver(run, self._samples, gauges, self._clear_the_floor or (lambda: None))
        return self._driver

    def _check(self, occasion: Occasion) -> bool:
        run, references = self._run, self._references
        assert self._driver and references
        all_stand = self._driver.gauges.tracker.screen(self._samples)
        try:
            return self._driver.check(references, occasion) and all_stand
        except RoomAccepted:
            for table in range(len(run.rig.tables)):  # the new baseline would confirm them in the old epoch
                self._samples.reject(table, 0, "the room changed before it was confirmed")
            self._drop_baseline(references)
            run.start_epoch("room-changed")
            run.store.set_fact("room", run.epoch)
            run.store.set_fact(CHANGE_PENDING, False)
            return False

    def _drop_baseline(self, references: References) -> None:
        """The next one inherits its antenna gains, so that corrections hold across the whole dataset."""
        found = [each for each in references.round[-1].found.values() if math.isfinite(each.mismatch)]
        if found:
            now = antenna_corrections(found, self._run.instrument.bands[0])
            self._corrections = now * references.baseline.corrections
        self._references = None
