"""Recording a campaign: the same call starts it, resumes it and retakes what was rejected."""

import math
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from ...common import clock
from ...common.errors import DeviceError, InputError
from ...labelling.records import Setup
from ...rig.radio import StationFacts
from ..devices.open_rig import Hardware
from ..engine.control import Outcome, RunStatus
from ..engine.disk_space import require_reserve
from ..engine.provenance import describe_dataset, listed_photos
from ..engine.recovery import Recovery
from ..engine.run import Run, RunOptions, run_job
from ..engine.status_thread import WindDown
from ..planning.campaign_file import CampaignFile
from ..planning.estimate import stop_times_s
from ..planning.fly_speed import refuse_unless_able
from ..planning.plan import Plan, make_plan
from ..rig_file import RigFile
from .confirmation import Confirmation
from .fly.flyer import Flyer
from .live_checks import LiveChecks
from .recorder import Recorder
from .remaining import Remaining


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
    plan = make_plan(campaign, rig)
    photos = listed_photos(campaign.scene, campaign.path)

    def describe(hardware: Hardware) -> Setup:
        setup = _describe(campaign, rig, plan, hardware.radio)
        if plan.flown:
            refuse_unless_able(campaign, rig, hardware.radio)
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


def _describe(campaign: CampaignFile, rig: RigFile, plan: Plan, radio: StationFacts) -> Setup:
    grid = campaign.grid
    # The keys are there to name a difference; the digest is what decides.
    keys = grid.model_dump(mode="json", exclude={"points", "step_mm", "order"} if grid.points else {"points"})
    return describe_dataset(
        rig,
        radio,
        plan.wanted.sum(0).tolist(),
        {"grid": keys, "plan": plan.digest()},
        name=campaign.name,
        kind="grid",
        step_mm=None if grid.points else grid.step_mm,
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
        self._run, self._plan = run, plan
        run.fleet.floors, run.settle_s = plan.floors, campaign.motion.settle_s
        self._ledger = Remaining(plan, run.store)
        self._recovery = Recovery(run, self._ledger.confirmed.total)
        self._guard = Confirmation(run, plan, self._ledger, accept_change)
        flyer = Flyer(run, campaign, plan) if plan.flown else None
        self._recorder = Recorder(run, plan, self._ledger, self._guard, flyer)
        self._reviewers = LiveChecks(run, self._ledger, campaign.validation.model)
        self._stop_times_s = stop_times_s(campaign, run.rig, plan)
        self._expected_s = self._taken_s = 0.0  # over this run's legs, to correct the time left
        self._pace_began_s = clock.monotonic()
        self._in_place = False
        run.watch.refreshers.append(self._refresh)

    def work(self) -> Outcome:
        run = self._run
        if not any(self._ledger.unfinished()) and run.store.fact("audited") is True:
            return Outcome("complete", "the dataset is already complete")
        run.store.set_fact("audited", False)
        if run.store.arrays("plan") is None:
            run.store.put_arrays("plan", {"targets_mm": self._plan.targets_mm, "wanted": self._plan.wanted})
            run.store.flush()  # the audit reads it
        run.start_epoch("started")
        run.hooks.call("on_start", run.watch.folder)
        with closing(self._reviewers), closing(self._guard):
            try:
                self._reviewers.exchange()  # TensorFlow loads while the tables home
                self._recovery.persist(self._record)
                self._wind_down()
                run.store.set_fact("audited", not any(self._ledger.unfinished()))
                with suppress(WindDown):
                    self._reviewers.final_validation()
            except WindDown as ending:
                if ending.may_move:
                    self._wind_down()
                return Outcome(ending.ending, str(ending), self._missing())
        if missing := self._missing():
            return Outcome(
                "incomplete", f"{sum(missing.values())} samples are missing. {run.causes_of_loss()}", missing
            )
        return Outcome("complete", f"{sum(self._ledger.recorded)} samples recorded and confirmed")

    def _record(self) -> bool:
        """True when nothing is left that the working tables could record; False to be called again."""
        run, ledger = self._run, self._ledger
        if not self._guard.restore():
            return False
        self._recorder.restart()
        self._in_place, self._pace_began_s = True, clock.monotonic()
        try:
            while run.fleet.active:
                if stops := ledger.next_leg(run.fleet.active):
                    if not self._record_leg(stops):
                        self._in_place = False
                        return False
                elif self._reviewers.final_audit():
                    break
        except DeviceError:
            self._in_place = False
            raise
        return True

    def _record_leg(self, stops: list[int]) -> bool:
        run = self._run
        require_reserve(run.watch.folder)
        with run.watch.phase("recording"):
            if not (self._recorder.record(stops) and self._guard.confirm()):
                return False
        self._reviewers.exchange()
        now_s = clock.monotonic()
        self._expected_s += float(self._stop_times_s[stops].sum())
        self._taken_s, self._pace_began_s = self._taken_s + now_s - self._pace_began_s, now_s
        return True

    def _wind_down(self) -> None:
        """What cannot be confirmed in the time that is left stays provisional, for the next run."""
        run = self._run
        run.watch.stop_asked = run.watch.pause_asked = False
        run.watch.reserve_s = 2 * run.fleet.crossing_s()
        with suppress(WindDown, DeviceError):
            if self._in_place and any(self._ledger.tails):
                self._guard.confirm()
        with suppress(DeviceError):
            if run.watch.has_time(run.fleet.crossing_s()):
                run.fleet.park()

    def _missing(self) -> dict[str, int]:
        return {
            self._run.name_of(table): count for table, count in enumerate(self._ledger.unfinished()) if count
        }

    def _refresh(self, status: RunStatus) -> None:
        for table, recorded in zip(status.tables, self._ledger.recorded, strict=True):
            table.recorded = recorded
        if status.state not in ("ended", "failed"):
            left_s = float(self._stop_times_s @ self._ledger.missing.any(1))
            status.time_left_s = left_s * (self._taken_s / self._expected_s if self._expected_s else 1)
