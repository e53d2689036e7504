"""Keeps the users where their labels say, while someone walks among the tables."""

import math
from collections.abc import Callable

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.fingerprint import CAPTURES, CHANGED, Slip, antenna_corrections
from ..devices.keep_out import FreeArea
from ..engine.events import Event
from ..engine.run import Run
from ..planning.plan import Plan
from ..rig_file import RigFile
from ..slips.by_limit_switch import Gauges
from ..slips.reference_survey import Baseline, Site, take_survey
from .session_file import SessionFile

FIRST_SITE = "first-site"


def parking_plan(session: SessionFile, rig: RigFile) -> Plan:
    """A plan of one stop."""
    floors = tuple(FreeArea(table.travel_mm) for table in rig.tables)
    if unknown := session.positions_mm.keys() - {table.name for table in rig.tables}:
        raise session.error("positions_mm", f"rig {rig.name} has no table {unknown.pop()!r}")
    targets_mm = np.array(
        [session.positions_mm.get(t.name, np.divide(t.travel_mm, 2)) for t in rig.tables], float
    )
    for table, floor, target_mm in zip(rig.tables, floors, targets_mm, strict=True):
        if not floor.allows(target_mm):
            problem = f"is past the travel of {list(table.travel_mm)} mm; give table coordinates"
            raise session.error(f"positions_mm.{table.name}", problem)
    return Plan(targets_mm[None], np.ones((1, len(floors)), bool), np.array([1]), 0, floors)


class Parking:
    def __init__(self, run: Run, plan: Plan, clear_the_floor: Callable[[], None]) -> None:
        self._run, self._plan, self._clear_the_floor = run, plan, clear_the_floor
        self._survey: Baseline | None = None
        self._aligned_epoch: int | None = None
        self.corrections: Array = np.ones(len(run.store.setup.antenna_positions_mm), np.complex64)
        self._sensitivity_mm: dict[str, float | None] = run.store.fact("slip_sensitivity_mm") or {}
        self._possible_mm: dict[int, float] = {}  # the largest slips that the last look leaves possible
        self._before_homing_mm = dict(self._sensitivity_mm)  # the switches know nothing of earlier takes

    @property
    def users_mm(self) -> Array:
        return self._run.labeller.to_room(self._plan.targets_mm[0])

    def begin(self) -> None:
        """At the start and after a fault, with the tables homed."""
        run = self._run
        self._before_homing_mm = dict(self._sensitivity_mm)
        if run.follows_tables:
            self._survey = self._survey or take_survey(run, self._plan)
            if self._aligned_epoch != run.epoch:
                self._align(self._survey)
        self.park()

    def park(self) -> None:
        run = self._run
        run.checkpoint(run.fleet.crossing_s())
        run.fleet.move(run.fleet.everyone(self._plan.targets_mm[0]), one_sided=True)

    def bumped(self) -> list[int]:
        """After a take: the tables that were out of place. Nothing moves unless the CSI suggests one."""
        run = self._run
        if not self._suspects():
            return []
        self._clear_the_floor()
        if not (suspects := self._suspects()):  # it was the walker
            return []
        for table in [table for table, far in suspects.items() if run.fleet.manual(table) and not far]:
            run.fleet.forget_position(table)
            run.give_up(table, f"it has shifted, so {run.fleet.needs_person(table)}")
        self._before_homing_mm = dict(self._sensitivity_mm)
        run.home([table for table in suspects if table in run.fleet.active])
        # What homing does not cure is the room, such as a person who is still in it.
        return self._report(sorted(suspects.keys() - self._suspects().keys()))

    def slipped(self) -> list[int]:
        """At the end, the limit switches show slips that are too small to see with a person about."""
        run = self._run
        self._clear_the_floor()
        slips = Gauges(run).measure(run.fleet.active) if self._survey else {}
        slipped = [table for table, slip in slips.items() if slip.verdict(run.checks.slip_mm) == "slipped"]
        if slipped:
            run.home(slipped)
            self._survey = None
        self._state_sensitivity(dict.fromkeys(slips, run.checks.slip_mm), self._before_homing_mm)
        return self._report(slipped)

    def note_kept(self) -> None:
        self._state_sensitivity(self._possible_mm, self._sensitivity_mm)

    def _align(self, survey: Baseline) -> None:
        """Gives a later epoch the first one's antenna phases, so that one reference serves all takes."""
        run = self._run
        if first := run.store.arrays(FIRST_SITE):
            site = Site(**first)
            csi = run.observe(run.fleet.everyone(site.centre_mm), captures=CAPTURES).csi
            found = [site.fingerprint(run, table).compare(csi[table]) for table in run.fleet.active]
            self.corrections = antenna_corrections(found)
            run.store.set_corrections(run.epoch, self.corrections)
            if min(each.mismatch for each in found) > CHANGED:
                run.log(Event.DISTURBANCE, "the room has changed since the session began")
        else:
            run.store.put_arrays(FIRST_SITE, run.store.arrays(f"{survey.name}/{survey.stops[0]}") or {})
        self._aligned_epoch = run.epoch

    def _suspects(self) -> dict[int, bool]:
        """Tables that look shifted, and whether by too far to measure."""
        run, survey = self._run, self._survey
        if not survey or not run.fleet.active:
            return {}
        csi = run.observe(run.fleet.everyone(survey.centres_mm[0]), captures=CAPTURES).csi
        found = {table: survey.fingerprints[0][table].compare(csi[table]) for table in run.fleet.active}
        slips = {table: Slip.of([each]) for table, each in found.items() if each.mismatch <= CHANGED}
        suspects = {
            table: False for table, slip in slips.items() if slip.verdict(run.checks.slip_mm) == "slipped"
        }
        changed = found.keys() - slips.keys()
        self._possible_mm = {t: slips[t].largest_mm() if t in slips else math.inf for t in found}
        return suspects | (dict.fromkeys(changed, True) if len(changed) == 1 else {})

    def _state_sensitivity(self, slips_mm: dict[int, float], earlier_mm: dict[str, float | None]) -> None:
        """The worse of the two holds for the dataset. None is unknown."""
        for table, slip_mm in slips_mm.items():
            name = self._run.name_of(table)
            worst_mm = max(slip_mm, earlier_mm.get(name, self._run.checks.slip_mm) or math.inf)
            self._sensitivity_mm[name] = worst_mm if math.isfinite(worst_mm) else None
        self._run.store.set_fact("slip_sensitivity_mm", self._sensitivity_mm)

    def _report(self, tables: list[int]) -> list[int]:
        for table in tables:
            self._run.log(Event.SLIP, f"table {self._run.name_of(table)} was out of place", table)
        return tables
