"""Recording a session. The same call resumes it, at its first unfinished scenario."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...common import clock
from ...common.errors import DeviceError, InputError
from ...labelling.curation.wording import counted
from ...labelling.records import Setup, State
from ...labelling.takes import save_record, stored_takes
from ...models.core.compatibility import check_model_fits
from ...rig.radio import StationError
from ..campaign.outcome import run_outcome
from ..devices.fleet import TablesFailedError
from ..devices.open_rig import Hardware
from ..engine.control import Outcome, RunStatus
from ..engine.events import Event
from ..engine.instrument import Instrument
from ..engine.judge_and_store import Intake
from ..engine.provenance import describe_dataset, listed_photos
from ..engine.recovery import Recovery
from ..engine.run import Run, RunOptions, run_job
from ..engine.status_thread import WindDown
from ..rig_file import RigFile
from ..stations.absence import is_returning
from .carried import Carried
from .hold_position import parking_plan
from .live_deviation import LiveDeviation
from .operator import Operator, sketch
from .parked import Parked
from .session_file import SessionFile
from .take import Taking, check_rate
from .users import Users

FAILED_TAKES = 3  # of one scenario, with nobody there to decide
NOBODY = Operator()
LONGEST_TRACKED_S = 7200  # a take's reports are held in memory


def run_session(
    session: SessionFile,
    rig: RigFile,
    out: Path,
    *,
    model: Path | None = None,
    operator: Operator = NOBODY,
    time_left_s: Callable[[], float] = lambda: math.inf,
    on_status: Callable[[RunStatus], None] | None = None,
    wall_ns: Callable[[], int] = clock.time_ns,
) -> Outcome:
    plan = parking_plan(session, rig) if rig.tables else None
    _refuse_what_does_not_apply(session, rig, model)

    def describe(hardware: Hardware) -> Setup:
        places = {"positions_mm": plan.targets_mm[0].tolist()} if plan else {}
        setup = describe_dataset(
            rig,
            hardware,
            [session.slots * len(session.scenarios)] * len(rig.leaders),
            places | {"duration_s": session.duration_s},
            name=session.name,
            kind="nomadic",
            scenarios=session.paths,
            interval_s=session.interval_s,
            scene=session.scene | ({} if plan else {"labelled_by": "tracker (live)"}),
        )
        if session.area_mm:
            (left, front), (right, back) = session.area_mm
            outline_mm = (left, front), (right, front), (right, back), (left, back)
            setup = replace(
                setup, tables=tuple(replace(each, outline_mm=outline_mm) for each in setup.tables)
            )
        if model:
            check_model_fits(model, setup.antenna_positions_mm, setup.frequencies_hz, setup.carrier_hz)
        check_rate(session, Instrument(hardware))
        return setup

    def work(run: Run) -> Outcome:
        with ExitStack() as stack:
            deviation = stack.enter_context(closing(LiveDeviation(run, model))) if model else None
            users = (
                Parked(run, plan, session, operator, deviation)
                if plan
                else Carried(run, operator, session.area_mm)
            )
            return _Session(run, session, users, operator, deviation).work()

    return run_job(
        rig,
        Path(out),
        describe,
        work,
        files={"session.toml": session.path, **listed_photos(session.scene, session.path)},
        settings={"session": session.model_dump(mode="json")},
        checks=session.checks,
        options=RunOptions(time_left_s, on_status, wall_ns),
    )


def _refuse_what_does_not_apply(session: SessionFile, rig: RigFile, model: Path | None) -> None:
    if rig.tables and session.area_mm:
        raise session.error("area_mm", "is for carried users, and this rig has tables; leave it out")
    for key in ("positions_mm", "angles_deg") if rig.carried else ():
        if getattr(session, key):
            raise session.error(key, "is for tables, and this rig has none; leave it out")
    if rig.carried and model:
        raise InputError(
            "--model shows how far a parked user's estimate strays; leave it out for carried ones"
        )
    if rig.tracker and (rig.carried or rig.tracker.walker) and session.duration_s > LONGEST_TRACKED_S:
        raise session.error(
            "duration_s", f"is limited to {LONGEST_TRACKED_S:,} with a tracker; add scenarios"
        )


class _Session:
    def __init__(
        self, run: Run, session: SessionFile, users: Users, operator: Operator, model: LiveDeviation | None
    ) -> None:
        self._run, self._session, self._operator, self._model = run, session, operator, model
        self._users = users
        self._intake = Intake(run, still_room=False)
        self._kept = 0  # takes, by this run
        self._failures: Counter[int] = Counter()
        self._count()
        run.watch.refreshers.append(self._refresh)

    def work(self) -> Outcome:
        run = self._run
        if not self._unfinished():
            return run_outcome(run)
        run.start_epoch("started")
        run.hooks.call("on_start", run.watch.folder)
        ending = None
        try:
            with closing(self._users):
                Recovery(run, lambda: self._kept).persist(self._record)
        except WindDown as error:
            ending = error
        may_move = not (self._users.floor_in_use or run.watch.pause_asked) and (not ending or ending.may_move)
        if may_move:
            run.park()
        return (
            run_outcome(run, str(ending), ending.ending) if ending else run_outcome(run, run.causes_of_loss())
        )

    def _record(self) -> bool:
        """A take is of all users or of none, so a lost table or user ends the session."""
        run = self._run
        try:
            if run.causes_of_loss() or not (unfinished := self._unfinished()):
                return True
            for index in unfinished:
                self._discard(index, "its take was not finished")
            if not self._users.begin():
                return False
            for index in unfinished:
                kept = self._kept
                while self._kept == kept:
                    if run.causes_of_loss() or is_returning(run) or not self._take(index):
                        return False
        except (StationError, TablesFailedError):
            self._operator.say("A fault has ended this take. It will be taken again.")
            self._users.clear_the_floor()  # recovery moves the tables
            raise
        return True

    def _take(self, index: int) -> bool:
        """False if the check after it found a fault, so that recording must begin again."""
        run, session, operator = self._run, self._session, self._operator
        scenario = run.store.setup.scenarios[index]
        run.watch.status.scenario = f"{scenario.name} ({index + 1} of {len(session.scenarios)})"
        users_mm = self._users.take_places(scenario)
        operator.say(f"\nScenario {index + 1} of {len(session.scenarios)}: {scenario.name}")
        operator.say(sketch(run.store.setup, scenario, users_mm, carried=bool(run.rig.carried)))
        operator.ask(run, "Press any key to start the countdown. During the take, keys add marks.")
        run.checkpoint(session.take_s)
        operator.count_down(run, session.countdown_s, "Recording starts")
        self._users.before_take()
        operator.say(f"Recording for {session.duration_s:g} s.")
        operator.ring()
        taking = Taking(run, self._intake, self._users, session, index, operator, self._model)
        record = taking.record()
        operator.ring()
        if self._model:
            self._model.end_take()
        if not record:
            self._retake(index, "a pause cut its take short")
            return True
        sample_ids = self._users.after_take(record, taking.start_ns, taking.sample_ids)
        slots, counts = session.slots, [len(ids) for ids in sample_ids]
        record.samples = sum(counts)
        question = f"{sum(counts):,} of {slots * len(counts):,} samples. Keep (k) or redo (r)?"
        if (answer := operator.ask(run, question, "kr")) == "r":
            self._retake(index, "the operator chose to redo it")
            return True
        if min(counts) < (1 if answer else slots / 2):
            self._retake(index, "most of a user's slots were missed", failed=True)
            return True
        try:
            problem = self._users.confirm(sample_ids)
        except BaseException:
            self._discard(index, "its take was not finished")
            raise
        if problem:
            self._retake(index, problem, failed=True)
            return False
        save_record(run.store, index, record)
        self._count()
        gaps = counted(slots * len(counts) - record.samples, "gap")
        run.log(Event.TAKEN, f"{scenario.name}: {record.samples:,} samples, {gaps}")
        self._kept += 1
        return True

    def _retake(self, index: int, reason: str, *, failed: bool = False) -> None:
        run, name = self._run, self._session.scenarios[index].name
        self._discard(index, reason)
        self._failures[index] += failed
        if self._failures[index] >= FAILED_TAKES:
            raise DeviceError(
                f"{FAILED_TAKES} takes of {name} failed: {reason}. "
                f"`csirig report {run.watch.folder}` lists the faults"
            )
        run.log(Event.RETAKE, f"{name} is taken again: {reason}")

    def _discard(self, index: int, reason: str) -> None:
        store = self._run.store
        save_record(store, index, None)
        labels = np.concatenate([store.labels(State.PROVISIONAL), store.labels(State.CONFIRMED)])
        store.reject(labels["sample_id"][labels["scenario"] == index], reason)
        self._users.forget_take()
        self._count()

    def _count(self) -> None:
        tables = self._run.watch.status.tables
        counts = np.bincount(self._run.store.labels(State.CONFIRMED)["table"], minlength=len(tables))
        for table, count in zip(tables, counts.tolist(), strict=True):
            table.recorded = count

    def _unfinished(self) -> list[int]:
        store = self._run.store
        store.flush()
        whole = {take.scenario for take in stored_takes(store.metadata) if take.whole}
        return [index for index in range(len(self._session.scenarios)) if index not in whole]

    def _refresh(self, status: RunStatus) -> None:
        if status.state not in ("ended", "failed"):
            slots = (status.planned - status.recorded) / len(status.tables)
            status.time_left_s = slots * self._session.interval_s
