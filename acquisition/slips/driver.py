"""Carries out what `decision` decides, for all tables at once, until each has its answer."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ...common import clock
from ...common.errors import SafetyStopError
from ...labelling.dsp.fingerprint import Slip
from ...labelling.evidence import Claim
from ..engine.events import Event
from ..engine.run import Run
from ..engine.startup_checks import prove_users
from ..engine.status_thread import WindDown
from ..stage import ANGLE
from .by_homing import HomingGauge
from .by_limit_switch import NEAR_MM, SwitchGauge
from .by_tracker import TrackerGauge
from .decision import MOST_SLIPS, Action, CheckState, Observation, Situation, decide
from .provisional import Provisional
from .references import DRIFT_REACH, MOST_POOLED, References
from .sensitivity import Sensitivity

CHANGE_PENDING = "room_change_pending"  # a fact, so that the next run knows what this one saw
CLEAN_SAMPLES = 100  # confirmed between two slips, so that they are not in a row
GAUGE_SHARE = 0.025  # of the rig's time may go to trips to a gauge
GROWTH = 3  # at most so many times the time since the start or a slip is left unconfirmed
LONGEST_UNCONFIRMED_S = 1800
VISITS_BEFORE_A_GAUGE = 5
RESTS, REST_S = 3, 20  # the room's drift is another after each
UNKNOWN = Slip(np.zeros(1), math.inf)
_OPEN_TO_A_GAUGE = (Observation.IN_PLACE, Observation.CANNOT_TELL, Observation.SUSPECT)
_CHANGES = (Observation.OTHER_CHANNEL, Observation.ROOM_DIFFERS, Observation.RADIO_DIFFERS)


class RoomAccepted(Exception):
    """The room stays changed, and the run is to go on in it."""


@dataclass(frozen=True)
class Gauges:
    switches: SwitchGauge
    homing: HomingGauge
    tracker: TrackerGauge
    sensitivity: Sensitivity


@dataclass(frozen=True)
class Occasion:
    last: bool = False  # no later check will cover these samples
    urgent: bool = False
    room_matters: bool = True  # if not, a changed channel only means that the CSI cannot tell
    accept_change: bool = False


@dataclass
class _Table:
    """One table, during one check."""

    state: CheckState
    observation: Observation = Observation.CANNOT_TELL
    slip: Slip = UNKNOWN
    homed_for: tuple[Observation, Slip] | None = None
    measured: bool = False  # by a gauge


@dataclass
class _Check:
    references: References
    occasion: Occasion
    tables: dict[int, _Table]
    homed: set[int]  # whose provisional samples lie before a homing, where no check reaches
    changes: dict[int, Observation] = field(default_factory=dict[int, Observation])  # at the last visit
    waits: int = 0
    waited_s: float = 0


class Driver:
    def __init__(
        self, run: Run, samples: Provisional, gauges: Gauges, before_moving: Callable[[], None]
    ) -> None:
        self._run, self._samples, self.gauges, self._before_moving = run, samples, gauges, before_moving
        self._homings: dict[int, int] = {}  # each table's count when its oldest provisional sample was taken
        self._same_room_id = -1  # of the last sample after which room and radio were found unchanged
        self._off_before_mm: defaultdict[int, float] = defaultdict(float)  # at the last confirmation
        self._slips: Counter[int] = Counter()
        self._confirmed_at_slip: Counter[int] = Counter()
        self._confirmed_s: dict[int, float] = {}
        self._clean_since_s: dict[int, float] = {}

    def homed_since_check(self) -> list[int]:
        """Tables whose provisional samples no check can confirm any more."""
        homings = self._run.fleet.homings
        return [table for table in self._run.fleet.active if self._homings.get(table) != homings[table]]

    def start_anew(self, off_mm: dict[int, float]) -> None:
        """What is still provisional on those tables has been shown to be within `off_mm`."""
        for table in self.homed_since_check():
            self._homings[table] = self._run.fleet.homings[table]
            self._off_before_mm[table] = off_mm.get(table, 0)
            self._confirmed_s[table] = self._clean_since_s[table] = clock.monotonic()

    def check(self, references: References, occasion: Occasion) -> bool:
        """Whether recording can go straight on: nothing was homed, lost or rejected."""
        run, homed = self._run, set(self.homed_since_check())
        tables = {
            table: _Table(
                CheckState.HOMED if table in homed and not run.fleet.manual(table) else CheckState.VISITED
            )
            for table in run.fleet.active
        }
        for table in homed:
            references.forget(table)
        check, undisturbed = _Check(references, occasion, tables, homed), True
        with run.watch.phase("references"):
            references.on_alert |= occasion.urgent
            self._visit(check, anew=True)
            if occasion.accept_change and run.store.fact(CHANGE_PENDING):
                raise RoomAccepted
            while decisions := {
                table: decide(own.state, own.observation, self._situation(check, table))
                for table, own in tables.items()
                if own.state is not CheckState.DONE
            }:
                action = min((action for _, action in decisions.values()), key=lambda each: each.value)
                chosen = [table for table, (_, wanted) in decisions.items() if wanted is action]
                for table in chosen:
                    tables[table].state = decisions[table][0]
                undisturbed &= self._do(action, check, chosen)
        return undisturbed

    def _situation(self, check: _Check, table: int) -> Situation:
        run, own, gauges = self._run, check.tables[table], self.gauges
        limit_mm, references = gauges.sensitivity.limit_mm(table), check.references
        by_switches = gauges.switches.serves(table)
        by_homing = gauges.homing.serves(table, limit_mm) and not run.checks.unchecked
        visits, now_s = len(references.round), clock.monotonic()
        if own.observation in _CHANGES:  # once more, in case it was a glitch; but nothing moves while waiting
            visit_would_help = visits < 2 and not check.waits
            patience = 0.1 if own.state is CheckState.VISITED and not run.fleet.manual(table) else 1
            patience = 0.1 if check.occasion.accept_change else patience
            may_wait = check.waited_s < patience * run.checks.disturbance_s
        else:
            most = min(VISITS_BEFORE_A_GAUGE if by_switches else MOST_POOLED, len(references.baseline.points))
            able = references.finest_mm(table, most) < limit_mm or not (by_switches or by_homing)
            second = own.observation is Observation.SUSPECT and visits < 2
            visit_would_help = second or (able and visits < most and table not in check.changes)
            may_wait = check.waits < RESTS
        at_risk_s = now_s - self._confirmed_s.get(table, now_s) if self._samples.unconfirmed[table] else 0
        affordable_s = gauges.switches.cost_s() / GAUGE_SHARE
        if references.finest_mm(table) > limit_mm:  # no later visits will settle it for nothing
            affordable_s = min(affordable_s, GROWTH * (now_s - at_risk_s - self._clean_since_s.get(table, 0)))
        # A break's slip may be undone before a later check. A small one can be left to a keen audit.
        small = own.slip.largest_mm() < DRIFT_REACH * limit_mm
        urgent = check.occasion.urgent and not (
            small and gauges.sensitivity.neighbours_tell(table, references)
        )
        return Situation(
            unchecked=run.checks.unchecked,
            can_home=not run.fleet.manual(table),
            has_switch_gauge=by_switches,
            has_homing_gauge=by_homing,
            few_antennas=references.few_antennas,
            visit_would_help=visit_would_help,
            may_wait=may_wait,
            may_postpone=not check.occasion.last and at_risk_s < LONGEST_UNCONFIRMED_S,
            worth_deferring=not urgent and (not at_risk_s or at_risk_s < affordable_s),
            slips_in_a_row=self._slips_in_a_row(table),
        )

    def _do(self, action: Action, check: _Check, tables: list[int]) -> bool:
        """False if recording cannot go straight on."""
        run = self._run
        match action:
            case Action.VISIT:
                self._before_moving()
                self._visit(check)
            case Action.TOUCH_SWITCHES | Action.COMPARE_ACROSS_HOMING:
                self._measure(check, tables, by_switches=action is Action.TOUCH_SWITCHES)
            case Action.CONFIRM | Action.ACCEPT_UNCHECKED:
                for table in tables:
                    self._confirm(check, table, self._samples.newest_id(), check.tables[table].slip)
            case Action.DEFER | Action.POSTPONE:
                for table in tables:
                    self._confirm_earlier(check, table)
            case Action.WAIT:
                return self._wait(check, tables)
            case Action.NEW_EPOCH:
                self._reject_since_same_room("the radio's phases changed before it was confirmed")
                run.log(Event.DISTURBANCE, "the antennas have new phases; a new epoch begins")
                run.start_epoch("radio-changed", check.references.new_phases)
                self._visit(check, anew=True)
                return False
            case Action.HOME:
                self._home(check, tables)
                return False
            case Action.RESUME:
                for table in tables:
                    self._resume(check, table)
            case Action.PAUSE:
                self._pause(check)
                return False
            case Action.GIVE_UP:
                for table in tables:
                    self._give_up(check, table)
                return False
            case Action.SAFETY_STOP:
                self._record(check, tables[0], "shifted")
                cause = "a cable may be snagged, a belt loose, or the table moved"
                name = run.name_of(tables[0])
                raise SafetyStopError(f"table {name} was out of place {MOST_SLIPS} times in a row: {cause}")
        return True

    def _visit(self, check: _Check, *, anew: bool = False) -> None:
        references, was_on_alert = check.references, check.references.on_alert
        if anew:
            references.round = []
        check.changes = references.visit(self._samples.newest_id())
        if not check.changes:
            self._same_room_id = self._samples.newest_id()
            if was_on_alert and not check.occasion.accept_change:
                self._run.store.set_fact(CHANGE_PENDING, False)
        for table, own in check.tables.items():
            change = check.changes.get(table)
            if own.state is CheckState.DONE or (own.state is CheckState.MEASURED):
                continue
            if change is Observation.RADIO_DIFFERS or (change and check.occasion.room_matters):
                own.observation, own.slip = change, UNKNOWN
            else:
                own.observation, own.slip = references.observe(table, self.gauges.sensitivity.limit_mm(table))
        self._ask_tracker(check)

    def _ask_tracker(self, check: _Check) -> None:
        """Where it can tell, it outweighs a doubt of the CSI. A changed channel needs its own answer."""
        open_states = (CheckState.VISITED, CheckState.HOMED)
        asked = [t for t, own in check.tables.items() if own.state in open_states]
        for table, slip in self.gauges.tracker.measure(asked).items():
            own, verdict = check.tables[table], slip.verdict(self.gauges.sensitivity.limit_mm(table))
            if verdict == "slipped":
                own.observation, own.slip = Observation.SHIFTED, slip
            elif verdict == "in place" and own.observation in _OPEN_TO_A_GAUGE:
                own.observation, own.slip = Observation.IN_PLACE, slip

    def _measure(self, check: _Check, tables: list[int], *, by_switches: bool) -> None:
        self._before_moving()
        if by_switches:  # the others make the trip for nothing more
            tables = [
                table
                for table, own in check.tables.items()
                if table in tables
                or (own.state, own.observation) == (CheckState.VISITED, Observation.CANNOT_TELL)
            ]
            near = all(check.tables[table].slip.largest_mm() < NEAR_MM for table in tables)
            slips = self.gauges.switches.measure(tables, near=near)
        else:
            slips = self.gauges.homing.measure(tables)
        for table in tables:
            own = check.tables[table]
            if table not in slips:
                own.state = CheckState.VISITED
                continue
            verdict = slips[table].verdict(self.gauges.sensitivity.limit_mm(table))
            if verdict == "in place" and own.observation in (Observation.SUSPECT, Observation.SHIFTED):
                unexplained_mm = own.slip.displacement_mm - slips[table].displacement_mm
                check.references.distrust(table, Slip(unexplained_mm, own.slip.sigma_mm))
            own.state, own.slip, own.measured = CheckState.MEASURED, slips[table], True
            own.observation = {"in place": Observation.IN_PLACE, "slipped": Observation.SHIFTED}.get(
                verdict, Observation.CANNOT_TELL
            )

    def _confirm_earlier(self, check: _Check, table: int) -> None:
        shown = check.references.last_shown(table, self.gauges.sensitivity.limit_mm(table))
        waiting = self._samples.unconfirmed[table]
        if shown and waiting and waiting[0].sample_id <= shown[0]:
            self._confirm(check, table, *shown)
        else:
            self._record(check, table, "cannot tell")

    def _confirm(self, check: _Check, table: int, last_id: int, slip: Slip) -> None:
        run, references, sensitivity = self._run, check.references, self.gauges.sensitivity
        shown = slip.is_within(sensitivity.limit_mm(table))
        self._record(check, table, "in place" if shown else "cannot tell", slip)
        if shown:
            references.in_place(table, last_id, slip, by_gauge=check.tables[table].measured)
        if table in check.homed:
            return
        if self._homings[table] != run.fleet.homings[table]:  # by the gauge, which saw it in place
            self._homings[table] = run.fleet.homings[table]
            references.forget(table)
        # In between, it may have been as far off as at either check.
        off_mm = max(slip.uncertainty_mm(), self._off_before_mm[table])
        self._off_before_mm[table], self._confirmed_s[table] = slip.uncertainty_mm(), clock.monotonic()
        same_room = references.sees_room and last_id <= self._same_room_id
        evidence = Claim.SAME_ROOM if same_room else Claim(0)
        if run.checks.unchecked:
            count = self._samples.confirm(table, last_id, evidence, math.nan)
        else:
            added_mm = sensitivity.uncertainty_mm(table, off_mm)
            count = self._samples.confirm(table, last_id, evidence | Claim.POSITION, added_mm)
        if count:
            sensitivity.note_confirmed(table, references, same_room)

    def _home(self, check: _Check, tables: list[int]) -> None:
        self._before_moving()
        self._note_disturbance(check)
        for table in tables:
            own = check.tables[table]
            if own.homed_for:
                self._count_slip(table, *own.homed_for)
            own.homed_for = own.observation, own.slip
            self._record(check, table, "changed" if own.observation in _CHANGES else "shifted")
            check.references.forget(table)
        check.homed.update(tables)
        self._run.home(tables)
        self._visit(check, anew=True)

    def _resume(self, check: _Check, table: int) -> None:
        own = check.tables[table]
        drift = own.observation is Observation.SUSPECT  # it has outlived homing
        if drift:
            check.references.distrust(table, own.slip)
        if own.homed_for and not (drift and self._drift_explains(table, own, own.homed_for[1])):
            self._count_slip(table, *own.homed_for)

    def _drift_explains(self, table: int, own: _Table, before: Slip) -> bool:
        """Whether the shift that the CSI shows after homing is all that the table was homed for."""
        if own.measured or before is UNKNOWN:  # drift moves no gauge, and makes no other channel
            return False
        sigma_mm = math.hypot(before.sigma_mm, own.slip.sigma_mm)
        undone = Slip(before.displacement_mm - own.slip.displacement_mm, sigma_mm)
        return undone.verdict(self.gauges.sensitivity.limit_mm(table)) != "slipped"

    def _slips_in_a_row(self, table: int) -> int:
        clean = self._samples.confirmed[table] - self._confirmed_at_slip[table]
        return self._slips[table] if clean < CLEAN_SAMPLES else 0

    def _count_slip(self, table: int, observation: Observation, slip: Slip) -> None:
        run = self._run
        if observation is Observation.ROOM_DIFFERS and len(run.fleet.active) > 1:
            return  # whoever it was has left meanwhile
        self._slips[table] = self._slips_in_a_row(table) + 1
        self._confirmed_at_slip[table] = self._samples.confirmed[table]
        if observation is not Observation.CANNOT_TELL:
            how_far = "far" if observation in _CHANGES else slip.describe()
            run.log(Event.SLIP, f"table {run.name_of(table)} was {how_far} off, and is homed again", table)

    def _wait(self, check: _Check, tables: list[int]) -> bool:
        run, began_s = self._run, clock.monotonic()
        changed = any(check.tables[table].observation in _CHANGES for table in tables)
        self._before_moving()
        rejected = self._note_disturbance(check)
        with run.watch.phase("waiting for the room"):
            for _ in range(min(1 + int(check.waited_s / 5), 10) if changed else 2 * REST_S):
                run.watch.sleep(0.5)
                run.fleet.check_still()  # a board that reboots unheard could be in an emergency stop
            self._visit(check, anew=True)
        check.waits, check.waited_s = check.waits + 1, check.waited_s + clock.monotonic() - began_s
        return not rejected

    def _note_disturbance(self, check: _Check) -> bool:
        """Rejects what a changed room may have spoilt. Gives whether there was any."""
        run = self._run
        if Observation.ROOM_DIFFERS not in check.changes.values() or not check.occasion.room_matters:
            return False
        rejected = self._reject_since_same_room("the room was disturbed before it was confirmed")
        if not run.store.fact(CHANGE_PENDING):
            if check.references.users_look_swapped():
                prove_users(run)
            run.on_disturbance()
            for table in check.tables.keys() & run.fleet.active:
                self._record(check, table, "changed")
            run.store.set_fact(CHANGE_PENDING, True)
            check.references.baseline.save()  # with what was usual until now
            run.log(Event.DISTURBANCE, "the room is disturbed; waiting until it is as it was")
        return rejected

    def _reject_since_same_room(self, reason: str) -> bool:
        tables = range(len(self._run.rig.tables))
        count = sum(len(self._samples.reject(table, self._same_room_id + 1, reason)) for table in tables)
        self._run.watch.status.retaken += count
        return bool(count)

    def _pause(self, check: _Check) -> None:
        run = self._run
        self._note_disturbance(check)
        if check.occasion.accept_change:
            raise RoomAccepted
        advice = "the room has changed. Put it back, or accept it as a new epoch"
        with run.paused("room-changed", f"{advice} with `csirig control DIR accept-change`"):
            for _ in run.instrument.attempts(run.checks.pause_s):
                self._visit(check, anew=True)
                calm = not {Observation.ROOM_DIFFERS, Observation.OTHER_CHANNEL} & {*check.changes.values()}
                if calm or run.watch.change_accepted:
                    break
            else:
                raise WindDown("incomplete", f"{advice} by running again with --accept-change")
        accepted, run.watch.change_accepted = run.watch.change_accepted, False
        if accepted:
            raise RoomAccepted
        for own in check.tables.values():
            own.homed_for = None

    def _give_up(self, check: _Check, table: int) -> None:
        run, own = self._run, check.tables[table]
        if own.observation is Observation.CANNOT_TELL:
            self._record(check, table, "cannot tell")
            return run.give_up(table, f"it {self.gauges.sensitivity.shortfall([table], check.references)}")
        far = own.observation in _CHANGES
        self._record(check, table, "changed" if far else "shifted")
        run.fleet.forget_position(table)
        how_far = "far" if far else own.slip.describe()
        return run.give_up(table, f"it is {how_far} off, so {run.fleet.needs_person(table)}")

    def _record(self, check: _Check, table: int, verdict: str, slip: Slip | None = None) -> None:
        run, visit, slip = self._run, check.references.round[-1], slip or check.tables[table].slip
        point, mismatch = check.references.baseline.points[visit.reference], visit.found[table].mismatch
        time_ns = run.instrument.utc_ns(clock.monotonic_ns())
        stage, displacement = run.fleet.stages[table], np.array([0, 0, np.nan, np.nan])
        displacement[stage.axes] = slip.displacement_mm
        displacement[ANGLE] /= stage.mm_per_deg
        run.store.add_reference(
            time_ns, run.epoch, table, point, displacement, slip.sigma_mm, mismatch, verdict
        )
