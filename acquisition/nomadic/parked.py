"""The users of a walk-through: parked on their tables, while a person walks whom a tracker may follow."""

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ...labelling.records import Scenario
from ...labelling.takes import WALKER, TakeRecord, Tracking, save_walker
from ...labelling.tracker.track import count_states, show_states
from ...rig.radio import Frame
from ..engine.events import Event
from ..engine.labeller import Measurement
from ..engine.run import Run
from ..engine.startup_checks import prove_users
from ..followers.watch import Followers
from ..planning.plan import Plan
from ..slips.position_check import PositionCheck
from ..slips.provisional import Provisional, Unconfirmed
from .live_deviation import LiveDeviation
from .operator import Operator
from .session_file import SessionFile
from .users import LATE_SHARE, MOST_FLUSHES

LAST_ROWS_S = 0.3  # for the tracker's report of the last slot


class Parked:
    late_share = LATE_SHARE

    def __init__(
        self, run: Run, plan: Plan, session: SessionFile, operator: Operator, model: LiveDeviation | None
    ) -> None:
        self._run, self._session, self._operator, self._model = run, session, operator, model
        run.instrument.settle_s, self._places_mm = session.settle_s, plan.targets_mm[0]
        self._samples = Provisional(run.store, run.log.labeller)
        self._check = PositionCheck(run, plan, self._samples, clear_the_floor=self.clear_the_floor)
        self._followers = Followers(run, self._samples, self._check)
        self.floor_in_use = False
        tracker = run.hardware.tracker
        self._walker = (tracker, tracker.entry.walker) if tracker and tracker.entry.walker else None
        self._walked = False
        self._captured_ns: dict[int, int] = {}  # by slot
        if self._walker and any(scenario.path_mm for scenario in session.scenarios):
            self._walker[0].follow([self._walker[1]])

    def begin(self) -> bool:
        run = self._run
        self._followers.prove()
        if not self._check.begin():
            return False
        self._followers.begin()
        if self._model and not run.fleet.lost:
            self._model.check_fit(self._go_to_places()[: len(run.rig.tables)], self._check.corrections)
        return True

    def _go_to_places(self) -> Array:
        run = self._run
        run.checkpoint(run.fleet.crossing_s())
        run.fleet.move(run.fleet.everyone(self._places_mm), one_sided=True)
        return run.log.labeller.to_room(self._places_mm)

    def take_places(self, scenario: Scenario) -> Array:
        labels_mm, self._walked = self._go_to_places(), bool(scenario.path_mm)
        self.floor_in_use |= self._walked
        mounts = zip(self._run.instrument.mounts, labels_mm, strict=True)
        return np.array([mount.still_mm or label_mm for mount, label_mm in mounts])

    def before_take(self) -> None:
        self._captured_ns = {}
        if self._walker and self._walked:
            self._walker[0].forget(clock.monotonic_ns() - 10**9)

    def keep_up(self) -> None:
        if tracker := self._run.hardware.tracker:
            tracker.poll()

    def flushes(self, slot: int) -> int:
        return MOST_FLUSHES

    def note_flush(self, slot: int, frame: Frame, csi: Array) -> None:
        pass

    def measurement(self, slot: int, frame: Frame, csi: Array) -> Measurement:
        self._captured_ns[slot] = frame.monotonic_ns
        return self._run.instrument.at_rest(slot, frame, csi)

    def after_take(self, record: TakeRecord, start_ns: int, sample_ids: list[list[int]]) -> list[list[int]]:
        """A slot in which the walker was not tracked keeps its samples."""
        if self._walker and self._walked:
            (tracker, body), run = self._walker, self._run
            run.watch.sleep(LAST_ROWS_S)
            time_s = np.arange(record.slots) * self._session.interval_s
            time_s[list(self._captured_ns)] = [(ns - start_ns) / 1e9 for ns in self._captured_ns.values()]
            if track := tracker.track(body, start_ns):
                walker = track.at(time_s + (tracker.entry.latency_s or 0))
            else:
                walker = np.full(record.slots, np.array((np.nan, Tracking.ABSENT), WALKER))
            save_walker(run.store, record, walker)
            run.log(
                Event.TRACKED, said := f"The walker's slots: {show_states(count_states(walker['tracking']))}."
            )
            self._operator.say(said)
        return sample_ids

    def confirm(self, sample_ids: list[list[int]]) -> str | None:
        run = self._run
        if not run.follows_tables:
            run.store.confirm([sample_id for ids in sample_ids for sample_id in ids])
            return None
        for rider, (ids, table) in enumerate(zip(sample_ids, run.rig.table_of, strict=True)):
            self._samples.unconfirmed[rider] = [Unconfirmed(each, 0, self._places_mm[table]) for each in ids]
        self.clear_the_floor()
        lapses = run.instrument.fresh.lapses
        # The places come first, as any move may undo a slip or add one.
        if not self._check.confirm(last=True):
            return "its table was out of place, or the radio changed"
        if not self._followers.confirm():
            return "a user's antenna had moved"
        with run.watch.phase("checking users"):
            prove_users(run)  # the walker may hide from the baseline that two users were swapped
        return "the station's frames were stale" if run.instrument.fresh.lapses != lapses else None

    def forget_take(self) -> None:
        for entries in self._samples.unconfirmed:
            entries.clear()

    def clear_the_floor(self) -> None:
        """Whoever walked among the tables gets time to leave."""
        if self.floor_in_use:
            self._operator.count_down(self._run, self._session.countdown_s, "Stand clear: tables may move")
            self.floor_in_use = False

    def close(self) -> None:
        self._check.close()
