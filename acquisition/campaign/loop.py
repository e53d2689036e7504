"""Recording a campaign: the same call starts it, resumes it and retakes what was rejected."""

import math
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from ...common import clock
from ...common.errors import DeviceError, InputError
from ...labelling.records import Setup
from ..devices.open_rig import Hardware
from ..engine.control import Outcome, RunStatus
from ..engine.disk_space import require_reserve
from ..engine.provenance import describe_dataset, listed_photos
from ..engine.recovery import Recovery
from ..engine.run import Run, RunOptions, run_job
from ..engine.status_thread import WindDown
from ..followers.watch import Followers
from ..planning.campaign_file import CampaignFile
from ..planning.estimate import stop_times_s
from ..planning.fly_speed import StatedTiming, refuse_unless_able
from ..planning.plan import Plan, plan_for_folder
from ..rig_file import RigFile
from ..slips.position_check import PositionCheck
from ..stations.absence import causes_of_absence, is_returning
from ..stations.partial import PartialSamples
from .fly.flyer import Flyer
from .live_checks import LiveChecks
from .more_captures import MoreCaptures
from .outcome import run_outcome
from .recorder import Recorder
from .refinement import run_plan
from .remaining import Remaining
from .row_check import RowCheck


def run_campaign(
    campaign: CampaignFile,
    rig: RigFile,
    out: Path,
    *,
    time_left_s: Callable[[], float] = lambda: math.inf,
    on_status: Callable[[RunStatus], None] | None = None,
    accept_change: bool = False,
) -> Outcome:
    """Records what `out` still lacks, and parks the tables before `time_left_s()` reaches 0.

    With `accept_change`, a room that differs from the last run's opens a new epoch in place of a pause.
    """
    plan = plan_for_folder(campaign, rig, Path(out))
    photos = listed_photos(campaign.scene, campaign.path)

    def describe(hardware: Hardware) -> Setup:
        setup = _describe(campaign, rig, plan, hardware)
        if plan.flown:
            refuse_unless_able(campaign, rig, StatedTiming.of(hardware.radio))
        _check_model(campaign, setup)
        return setup

    return run_job(
        rig,
        Path(out),
        describe,
        lambda run: _Campaign(run, campaign, plan, accept_change).work(),
        files={"campaign.toml": campaign.path, "points.csv": campaign.grid.points, **photos},
        settings={"campaign": campaign.model_dump(mode="json")},
        checks=campaign.checks,
        options=RunOptions(time_left_s, on_status),
    )


def _describe(campaign: CampaignFile, rig: RigFile, plan: Plan, hardware: Hardware) -> Setup:
    # The keys are there to name a difference; the digest is what decides.
    return describe_dataset(
        rig,
        hardware,
        plan.wanted.sum(0).tolist(),
        {"grid": campaign.grid.identity(), "plan": plan.digest()},
        name=campaign.name,
        kind="grid",
        step_mm=plan.step_mm,
        coarse_points=plan.coarse_stops,
        scene=campaign.scene,
    )


def _check_model(campaign: CampaignFile, setup: Setup) -> None:
    if campaign.validation.model in ("auto", "none"):
        return
    from ...models.core.compatibility import check_model_fits

    try:
        path = Path(campaign.validation.model)
        check_model_fits(path, setup.antenna_positions_mm, setup.frequencies_hz, setup.carrier_hz)
    except InputError as error:
        raise campaign.error("validation.model", str(error)) from error


class _Campaign:
    def __init__(self, run: Run, campaign: CampaignFile, plan: Plan, accept_change: bool) -> None:
        self._run, self._run_plan = run, run_plan(run, plan)
        plan = self._run_plan.plan
        run.fleet.add_zones(plan.floors)
        run.instrument.settle_s = campaign.motion.settle_s
        self._remaining = Remaining(plan, run.store, run.log.labeller)
        self._recovery = Recovery(run, self._remaining.confirmed.total, plan.targets_mm, self._remaining)
        in_flight_mm = campaign.motion.tolerance_mm * plan.flown
        self._check = PositionCheck(
            run, plan, self._remaining, accept_change=accept_change, in_flight_mm=in_flight_mm
        )
        self._followers = Followers(run, self._remaining, self._check)
        flyer = Flyer(run, campaign, plan, lambda: self._check.references_mm) if plan.flown else None
        self._more = MoreCaptures(run, self._check)
        self._partial = PartialSamples(run, self._remaining)
        self._recorder = Recorder(run, plan, self._remaining, self._check, flyer, self._more, self._partial)
        self._rows = RowCheck(run, plan, self._remaining)
        self._live = LiveChecks(run, self._remaining, campaign.validation.model, self._rows.doubt)
        self._point_times_s = stop_times_s(campaign, run.rig, plan)
        self._expected_s = self._taken_s = 0.0  # over this run's batches, to correct the time left
        self._pace_began_s = clock.monotonic()
        self._started = False
        self._recording = False  # as against checking, which a wind-down must not take up halfway
        run.watch.refreshers.append(self._refresh)

    def work(self) -> Outcome:
        run = self._run
        if not self._remaining.has_work(run.recording) and (outcome := run_outcome(run)).state == "complete":
            return outcome
        run.store.set_fact("audited", False)
        self._store_plan()
        run.hooks.call("on_start", run.watch.folder)
        with closing(self._live), closing(self._check):
            try:
                self._record_and_audit()
                self._wind_down()
                with suppress(WindDown):
                    self._live.final_validation()
            except WindDown as ending:
                if ending.may_move:
                    self._wind_down()
                return run_outcome(run, str(ending), ending.ending)
        causes = run.causes_of_loss(), self._rows.cause_of_loss(), self._live.cause_of_loss()
        return run_outcome(run, "; ".join(filter(None, (*causes, causes_of_absence(run)))))

    def _record_and_audit(self) -> None:
        """The audit needs no rig, so nothing homes for it, and it runs although tables are lost."""
        run = self._run
        while True:
            if self._has_work():
                if not self._started:
                    self._started = True
                    run.start_epoch("started")
                    self._live.exchange()  # TensorFlow loads while the tables home
                self._recovery.persist(self._record)
            if self._partial.await_station():
                continue
            if self._live.final_audit() and not self._grow():
                return run.store.set_fact("audited", True)

    def _grow(self) -> bool:
        if (more := self._run_plan.grow()) is None:
            return False
        self._remaining.extend(more)
        self._store_plan()
        return True

    def _store_plan(self) -> None:
        plan = self._run_plan.plan
        table_of = self._run.rig.table_of
        by_rider = {
            "targets_mm": plan.targets_mm[:, table_of],
            "wanted": plan.wanted[:, table_of],
            "mm_per_deg": [self._run.fleet.stages[table].mm_per_deg for table in table_of],
        }
        self._run.store.put_arrays("plan", by_rider)
        self._run.store.flush()  # the audit reads it

    def _record(self) -> bool:
        """True when the working tables have nothing left to record or confirm; False to be called again."""
        run, remaining = self._run, self._remaining
        self._recording = False
        self._followers.prove()
        if not self._check.begin():
            return False
        self._followers.begin()
        self._recorder.restart()
        self._pace_began_s = clock.monotonic()
        try:
            while self._has_work():
                self._recording = True
                if not self._record_batch(remaining.next_batch(run.recording)) or is_returning(run):
                    self._recording = False
                    return False
        except DeviceError:
            self._recording = False
            raise
        return True

    def _has_work(self) -> bool:
        self._partial.reopen()
        return self._remaining.has_work(self._run.recording)

    def _record_batch(self, points: list[int]) -> bool:
        run = self._run
        require_reserve(run.watch.folder)
        with run.watch.phase("recording"):
            if points and not self._recorder.record(points):
                return False
            self._check_rows()
            if not self._check.confirm(last=not self._remaining.missing[:, run.recording].any()):
                return False
            self._followers.confirm()
        self._live.exchange()
        now_s = clock.monotonic()
        self._expected_s += float(self._point_times_s[points].sum())
        self._taken_s, self._pace_began_s = self._taken_s + now_s - self._pace_began_s, now_s
        return True

    def _check_rows(self) -> None:
        run = self._run
        for table in run.fleet.active:
            leg = self._remaining.take_recent(table)
            self._more.keep(table, leg)
            if run.follows_tables and not self._check.neighbours_tell(table):
                self._rows.check(table, leg)

    def _wind_down(self) -> None:
        """What cannot be confirmed in the time that is left stays provisional, for the next run."""
        run = self._run
        if run.watch.pause_asked:  # someone may be standing among the tables
            return
        run.watch.stop_asked, run.watch.reserve_s = False, run.fleet.crossing_s()
        try:
            with suppress(DeviceError):
                if self._recording and any(self._remaining.unconfirmed):
                    self._check_rows()
                    self._check.confirm(last=True)
                    self._followers.confirm()
        except WindDown as ending:
            if not ending.may_move:
                return
        run.park()

    def _refresh(self, status: RunStatus) -> None:
        for table, recorded in zip(status.tables, self._remaining.recorded, strict=True):
            table.recorded = recorded
        for table, planned in zip(status.tables, self._run_plan.planned, strict=True):
            table.planned = planned
        if status.state not in ("ended", "failed"):
            left_s = float(self._point_times_s @ self._remaining.missing.any(1))
            status.time_left_s = left_s * (self._taken_s / self._expected_s if self._expected_s else 1)
