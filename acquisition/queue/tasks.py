"""What a job's process does: a night of recording, or the chores after one."""

import time
from collections.abc import Callable
from typing import Literal, cast

import psutil
from pydantic import BaseModel

from ...common.errors import CsirigError, SafetyStopError, StoreError
from ..engine.control import Ending
from .job_files import JOB_FILE, RIG_FILE
from .jobs import Job
from .windows import Timetable

Clock = Callable[[], float]  # UTC seconds


class Result(BaseModel):
    state: Ending | Literal["failed", "latched", "busy"]
    message: str = ""


class TimeLeft:
    """Of the span in which a night began. A step of the wall clock can shorten it, but never lengthen it."""

    def __init__(
        self, timetable: Timetable, clock: Clock, monotonic: Callable[[], float] = time.monotonic
    ) -> None:
        self._timetable, self._clock, self._monotonic = timetable, clock, monotonic
        self._began_s = clock()
        left_s = timetable.left_s(self._began_s)
        self._closes_s, self._deadline_s = self._began_s + left_s, monotonic() + left_s

    def __call__(self) -> float:
        now_s = self._clock()
        left_s = self._closes_s - now_s if now_s >= self._began_s else self._timetable.left_s(now_s)
        return min(left_s, self._deadline_s - self._monotonic())


def record(job: Job, time_left_s: Callable[[], float]) -> Result:
    from ..campaign.loop import run_campaign
    from ..devices.open_rig import RigBusyError
    from ..nomadic.session import run_session
    from ..nomadic.session_file import load_session
    from ..planning.campaign_file import load_campaign
    from ..rig_file import load_rig

    rig = load_rig(job.files / RIG_FILE)
    try:
        if job.kind == "session":
            outcome = run_session(load_session(job.files / JOB_FILE), rig, job.out, time_left_s=time_left_s)
        else:
            outcome = run_campaign(load_campaign(job.files / JOB_FILE), rig, job.out, time_left_s=time_left_s)
    except SafetyStopError as error:
        return Result(state="latched", message=str(error))
    except RigBusyError as error:
        return Result(state="busy", message=str(error))
    return Result(state=outcome.state, message=outcome.message)


def do_chores(job: Job) -> Result:
    """Each may be done again after an interruption. A drive that is away keeps no other from being done."""
    from ...labelling.store import layout
    from ...labelling.store.mirror import mirror
    from ..monitoring.unattended_run import try_report

    if not (job.out / layout.DATABASE).exists() and not job.recorded:
        return Result(state="complete")
    try_report(job.out)
    problems: list[str] = []
    if job.mirror:
        try:
            mirror(job.out, job.mirror)
        except (CsirigError, OSError) as error:
            problems.append(f"not mirrored: {error}")
    if job.state == "running":
        _deliver(job)
    return Result(state="failed" if problems else "complete", message="; ".join(problems))


def _deliver(job: Job) -> None:
    from ...labelling.store.verify import verify

    if problems := verify(job.out):
        raise StoreError(f"the dataset does not verify: {problems[0]}")
    if job.export and not (job.export / "SHA256SUMS").exists():
        from ...labelling.exchange.export import ExportFormat, export_datasets

        export_datasets([job.out], job.export, cast(ExportFormat, job.export_format))
    if job.train and not job.train.exists():
        from ...labelling import open_dataset
        from ...models.training.train import Options, train_to_file

        # The next job may be recording.
        process = psutil.Process()
        process.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", None) or max(10, process.nice()))
        with open_dataset(job.out) as data:
            train_to_file([data], job.train, Options())
