"""Decides what becomes of provisional samples, and tells a slipped table from a changed room."""

import math
from collections import Counter

from ...common.errors import SafetyStopError
from ..engine.events import Event
from ..engine.run import Run
from ..engine.startup_checks import prove_users
from ..engine.status_thread import WindDown
from ..planning.plan import Plan
from ..slips.reference_survey import Baseline, take_survey
from ..slips.reference_visits import Look, References
from .first_bad_sample import cut_tails
from .remaining import Remaining

SLIPS = 5  # in a row on one table: a cable is snagged, or a belt is loose
CLEAN_SAMPLES = 100  # confirmed between two slips, so that they are not in a row


class Confirmation:
    def __init__(self, run: Run, plan: Plan, ledger: Remaining, accept_change: bool) -> None:
        self._run, self._plan, self._ledger = run, plan, ledger
        survey = Baseline.recall(run)
        self._references = References(run, survey) if survey else None
        self._slips: Counter[int] = Counter()
        self._confirmed_at_slip: Counter[int] = Counter()
        self._accept_first_change = accept_change
        self._alarming: Look | None = None
        # Tables whose provisional samples a reference can still confirm, with their count of homings.
        self._vouched: dict[int, int] = {}
        self._slips_mm: dict[int, float] = {}  # seen since the last `restore`

    def confirm(self, *, after_break: bool = False) -> bool:
        """Confirms what is provisional, if the references find all in place. If not, `restore` is due."""
        if self._references and after_break:
            self._references.alert = True
        if self._references and (look := self._look(self._references)).astray:
            self._alarming = look
            return False
        for table in self._run.fleet.active:
            self._ledger.confirm(table)
        return True

    def restore(self) -> bool:
        """After a start, a fault or a failed `confirm`: brings rig and room back to how they were surveyed.

        False if something went astray meanwhile, so that it is due again.
        """
        run = self._run
        if not run.follows_tables:
            return True
        alarming, self._alarming = self._alarming, None
        if not (self._references and self._return_to_survey(self._references, alarming)):
            if self._references:
                self._vouched.clear()
                run.home(run.fleet.active)
            self._references = References(run, take_survey(run, self._plan))
        self._accept_first_change = False
        for table in run.fleet.active:
            if self._vouched.get(table) == run.fleet.homings[table]:
                self._ledger.confirm(table)
        with run.watch.phase("checking samples"):
            cut_tails(run, self._plan, self._ledger, self._references, self._slips_mm)
        self._vouched, self._slips_mm = dict(run.fleet.homings), {}
        # A slip while those places were surveyed could have matched the samples' own.
        return not any(self._ledger.tails[table] for table in run.fleet.active) or self.confirm()

    def close(self) -> None:
        if self._references:
            self._references.survey.save_drift()

    def _look(self, references: References) -> Look:
        homings = self._run.fleet.homings.copy()
        look = references.look()
        for table in look.astray:
            self._vouched.pop(table, None)
        for table in self._vouched:  # a gauge may have homed it, after seeing that it was in place
            self._vouched[table] += self._run.fleet.homings[table] - homings[table]
        for table in look.shifted:
            self._slips_mm.setdefault(table, math.hypot(*look.slips[table].displacement_mm))
        return look

    def _return_to_survey(self, references: References, look: Look | None) -> bool:
        """False if the survey no longer holds."""
        run = self._run
        look = look or self._look(references)
        # One changed channel among many is a far slip; several are a person, who soon leaves.
        if len(look.changed) >= min(2, len(run.fleet.active)) and not references.outdated:
            run.log(Event.DISTURBANCE, "the room is disturbed; waiting until it is as it was")
            look = self._outwait(
                references, look, 0 if self._accept_first_change else run.checks.disturbance_s / 10
            )
        else:
            look = self._outwait(references, look, 0)
        homed: set[int] = set()
        while run.fleet.active and look.astray:
            if suspects := look.astray - homed:
                look = self._home_again(references, sorted(suspects), look)
                homed |= suspects
            elif references.outdated:
                return False
            elif look.changed:
                look = self._sit_out_change(references, look)
            else:
                homed.clear()  # until it is in place, or has been out of place too often
        return True

    def _outwait(self, references: References, look: Look, limit_s: float) -> Look:
        if look.changed:
            with self._run.watch.phase("waiting for the room"):
                for _ in self._run.attempts(limit_s):
                    if not (look := self._look(references)).changed or self._run.watch.change_accepted:
                        break
        return look

    def _home_again(self, references: References, tables: list[int], before: Look) -> Look:
        """What homing cures was a slip. What it does not cure is the room, or a table that has been moved."""
        run = self._run
        alone = (
            before.changed
            if len(before.changed) == 1 < len(run.fleet.active) and not references.outdated
            else ()
        )
        for table in filter(run.fleet.manual, sorted({*before.shifted, *alone})):
            run.fleet.forget_position(table)
            run.give_up(table, f"it is {before.how_far(table)} off, so {run.fleet.needs_person(table)}")
        if tables := [table for table in tables if not run.fleet.manual(table)]:
            run.home(tables)
        if not run.fleet.active:
            return before
        after = self._outwait(references, self._look(references), 0)
        drifting = {
            t for t in before.shifted & after.shifted if references.was_drift(before.slips[t], after.slips[t])
        }
        if drifting:
            references.doubt(
                max((after.slips[table] for table in drifting), key=lambda slip: slip.largest_mm())
            )
            after = self._look(references)
        for table in set(tables) - after.changed - (drifting - after.shifted):
            self._count_slip(table, before)
        return after

    def _count_slip(self, table: int, look: Look) -> None:
        name, confirmed = self._run.name_of(table), self._ledger.confirmed[table]
        self._run.log(Event.SLIP, f"table {name} was {look.how_far(table)} off, and is homed again", table)
        in_a_row = confirmed - self._confirmed_at_slip[table] < CLEAN_SAMPLES
        self._slips[table], self._confirmed_at_slip[table] = self._slips[table] * in_a_row + 1, confirmed
        if self._slips[table] >= SLIPS:
            cause = "a cable may be snagged, a belt loose, or the table moved"
            raise SafetyStopError(f"table {name} was out of place {SLIPS} times in a row: {cause}")

    def _sit_out_change(self, references: References, look: Look) -> Look:
        run = self._run
        if not self._accept_first_change:
            if not (look := self._outwait(references, look, run.checks.disturbance_s)).changed:
                return look
            advice = "the room has changed. Put it back, or accept it as a new epoch"
            with run.paused("room-changed", f"{advice} with `csirig control DIR accept-change`"):
                look = self._outwait(references, look, run.checks.pause_s)
                accepted, run.watch.change_accepted = run.watch.change_accepted, False
                if look.changed and not accepted:
                    raise WindDown("incomplete", f"{advice} by running again with --accept-change")
            if not look.changed:
                return look
        self._accept_first_change = False
        for table in range(len(run.rig.tables)):  # the new survey would vouch for them in the old epoch
            self._ledger.cut_tail(table, 0, "the room changed before it was confirmed")
        prove_users(run)  # swapped users look like a changed room
        run.start_epoch("room-changed")
        run.store.set_fact("room", run.epoch)
        return look
