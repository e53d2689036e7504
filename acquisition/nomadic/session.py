"""Recording a session. The same call resumes it, at its first unfinished scenario."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np

from ...common import clock
from ...common.errors import DeviceError
from ...labelling.curation.summary_text import count_gaps
from ...labelling.records import Setup, State
from ...labelling.takes import save_record, stored_takes
from ...models.core.compatibility import check_model_fits
from ...rig.radio import StationError
from ..devices.fleet import TablesFailedError
from ..devices.open_rig import Hardware
from ..engine.control import Outcome, RunStatus
from ..engine.events import Event
from ..engine.judge_and_store import Intake
from ..engine.provenance import describe_dataset, listed_photos
from ..engine.recovery import Recovery
from ..engine.run import Run, RunOptions, run_job
from ..engine.status_thread import WindDown
from ..planning.plan import Plan
from ..rig_file import RigFile
from .hold_position import Parking, parking_plan
from .live_deviation import LiveDeviation
from .operator import Operator, sketch
from .session_file import SessionFile
from .take import Taking, check_rate

FAILED_TAKES = 3  # of one scenario, with nobody there to decide
NOBODY = Operator()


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
    plan = parking_plan(session, rig)

    def describe(hardware: Hardware) -> Setup:
        setup = describe_dataset(
            rig,
            hardware.radio,
            [session.slots * len(session.scenarios)] * len(rig.tables),
            {"positions_mm": plan.targets_mm[0].tolist(), "duration_s": session.duration_s},
            name=session.name,
            kind="nomadic",
            scenarios=session.paths,
            interval_s=session.interval_s,
            scene=session.scene,
        )
        if model:
            check_model_fits(model, setup.antenna_positions_mm, setup.frequencies_hz, setup.carrier_hz)
        check_rate(session, hardware.station)
        return setup

    def work(run: Run) -> Outcome:
        with ExitStack() as stack:
            deviation = stack.enter_context(closing(LiveDeviation(run, model))) if model else None
            return _Session(run, session, plan, operator, deviation).work()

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


class _Session:
    def __init__(
        self, run: Run, session: SessionFile, plan: Plan, operator: Operator, model: LiveDeviation | None
    ) -> None:
        self._run, self._session, self._operator, self._model = run, session, operator, model
        run.settle_s = session.settle_s
        self._parking = Parking(run, plan, self._clear_the_floor)
        self._intake = Intake(run, still_room=False)
        self._kept: list[int] = []  # scenarios, by this run
        self._failures: Counter[int] = Counter()
        self._floor_in_use = False
        self._count()
        run.watch.refreshers.append(self._refresh)

    def work(self) -> Outcome:
        run = self._run
        if self._unfinished():
            run.start_epoch("started")
            run.hooks.call("on_start", run.watch.folder)
            ending = None
            try:
                Recovery(run, lambda: len(self._kept)).persist(self._record)
            except WindDown as error:
                ending = error
            may_move = not self._floor_in_use and (not ending or ending.may_move)
            with suppress(DeviceError):
                if may_move and run.watch.has_time(run.fleet.crossing_s()):
                    run.fleet.park()
            if ending:
                return Outcome(ending.ending, str(ending), self._missing())
        if missing := self._missing():
            return Outcome("incomplete", f"scenarios are missing. {run.causes_of_loss()}", missing)
        samples = run.watch.status.recorded
        gaps = run.watch.status.planned - samples
        return Outcome(
            "complete", f"{samples:,} samples recorded" + (f", and {count_gaps(gaps)}" if gaps else "")
        )

    def _record(self) -> bool:
        """A take is of all users or of none, so a lost table ends the session."""
        run = self._run
        try:
            if not run.fleet.lost and (unfinished := self._unfinished()):
                self._parking.begin()
                if self._model:
                    self._model.check_fit(self._parking.users_mm, self._parking.corrections)
                for index in unfinished:
                    while not run.fleet.lost and not self._take(index):
                        pass
        except (StationError, TablesFailedError):
            self._operator.say("A fault has ended this take. It will be taken again.")
            self._clear_the_floor()  # recovery moves the tables
            raise
        if not run.fleet.lost and self._parking.slipped():
            for index in self._kept:
                self._discard(index, "its table had slipped")
            self._kept.clear()
            return False
        return True

    def _take(self, index: int) -> bool:
        run, session, operator = self._run, self._session, self._operator
        scenario = run.store.setup.scenarios[index]
        self._discard(index, "its take was not finished")
        self._parking.park()
        operator.say(f"\nScenario {index + 1} of {len(session.scenarios)}: {scenario.name}")
        operator.say(sketch(run.store.setup, scenario, self._parking.users_mm))
        self._floor_in_use |= bool(scenario.path_mm)
        operator.ask(run, "Press any key to start the countdown. During the take, keys add marks.")
        run.checkpoint(session.take_s)
        operator.count_down(run, session.countdown_s, "Recording starts")
        operator.say(f"Recording for {session.duration_s:g} s.")
        operator.ring()
        taking = Taking(run, self._intake, session, index, operator, self._model)
        record = taking.record()
        operator.ring()
        if self._model:
            self._model.end_take()
        reason = self._objection(index, taking.sample_ids) if record else "a pause cut its take short"
        if reason or not record:
            self._discard(index, reason)
            run.log(Event.RETAKE, f"{scenario.name} is taken again: {reason}")
            return False
        run.store.confirm([sample_id for ids in taking.sample_ids for sample_id in ids])
        save_record(run.store, index, record)
        self._parking.note_kept()
        gaps = session.slots * len(run.rig.tables) - record.samples
        run.log(Event.TAKEN, f"{scenario.name}: {record.samples:,} samples, {count_gaps(gaps)}")
        self._kept.append(index)
        return True

    def _objection(self, index: int, sample_ids: list[list[int]]) -> str:
        run, slots, counts = self._run, self._session.slots, [len(ids) for ids in sample_ids]
        question = f"{sum(counts):,} of {slots * len(counts):,} samples. Keep (k) or redo (r)?"
        if (answer := self._operator.ask(run, question, "kr")) == "r":
            return "the operator chose to redo it"
        if self._parking.bumped() or run.fleet.lost:
            reason = "its table was out of place"
        elif min(counts) < (1 if answer else slots / 2):
            reason = "most of a user's slots were missed"
        else:
            return ""
        self._failures[index] += 1
        if self._failures[index] >= FAILED_TAKES:
            self._discard(index, reason)
            raise DeviceError(
                f"{FAILED_TAKES} takes of {self._session.scenarios[index].name} failed: {reason}. "
                f"`csirig report {run.watch.folder}` lists the faults"
            )
        return reason

    def _clear_the_floor(self) -> None:
        """Before the tables move, whoever walked among them gets time to leave."""
        if self._floor_in_use:
            self._operator.count_down(self._run, self._session.countdown_s, "Stand clear: tables may move")
            self._floor_in_use = False

    def _discard(self, index: int, reason: str) -> None:
        store = self._run.store
        save_record(store, index, None)
        labels = np.concatenate([store.labels(State.PROVISIONAL), store.labels(State.CONFIRMED)])
        store.reject(labels["sample_id"][labels["scenario"] == index], reason)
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

    def _missing(self) -> dict[str, int]:
        count = len(self._unfinished()) * self._session.slots
        return {table.name: count for table in self._run.rig.tables if count}

    def _refresh(self, status: RunStatus) -> None:
        if status.state not in ("ended", "failed"):
            slots = (status.planned - status.recorded) / len(status.tables)
            status.time_left_s = slots * self._session.interval_s
