"""What a job's process does: a night of recording, or the chores after one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, cast

from pydantic import BaseModel

from ...common import clock
from ...common.child_process import yield_processor
from ...common.errors import CsirigError, InputError, SafetyStopError, StoreError
from ..engine.control import Ending
from .job_files import JOB_FILE, METADATA_FILE, RIG_FILE
from .jobs import Job
from .windows import Timetable


class Result(BaseModel):
    state: Ending | Literal["failed", "latched", "busy"]
    message: str = ""


class TimeLeft:
    """Of the span in which a night began. A step of the wall clock can shorten it, but never lengthen it."""

    def __init__(self, timetable: Timetable) -> None:
        self._timetable, self._began_s = timetable, clock.utc_s()
        left_s = timetable.left_s(self._began_s)
        self._closes_s, self._deadline_s = self._began_s + left_s, clock.monotonic() + left_s

    def __call__(self) -> float:
        now_s = clock.utc_s()
        left_s = self._closes_s - now_s if now_s >= self._began_s else self._timetable.left_s(now_s)
        return min(left_s, self._deadline_s - clock.monotonic())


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
    from ..monitoring.report import refresh_report, try_report

    if not (job.out / layout.DATABASE).exists() and not job.recorded:
        return Result(state="complete")
    try_report(job.out)
    problems: list[str] = []
    if job.mirror:
        try:
            mirror(job.out, job.mirror)
            refresh_report(job.mirror, job.out)
        except (CsirigError, OSError) as error:
            problems.append(f"not mirrored: {error}")
    delivered = _deliver(job) if job.state == "running" else Result(state="complete")
    return Result(state="failed", message="; ".join(problems)) if problems else delivered


def _deliver(job: Job) -> Result:
    from ...labelling.curation.judgement import judge
    from ...labelling.store.verify import verify

    if problems := verify(job.out):
        raise StoreError(f"the dataset does not verify: {problems[0]}")
    judgement = judge(job.out)
    notes = _export(job, job.export) if job.export and not (job.export / "SHA256SUMS").exists() else []
    if job.train and not job.train.exists():
        _train(job, job.train)
    state = "complete" if judgement.complete else "incomplete"
    return Result(state=state, message=" ".join([judgement.line, *notes]))


def _export(job: Job, out: Path) -> list[str]:
    from ...labelling.exchange.export import ExportFormat, export_datasets
    from ...labelling.exchange.publishing.publication import load_publication

    metadata = job.files / METADATA_FILE
    publication = load_publication(metadata if metadata.exists() else None)
    export = partial(
        export_datasets, [job.out], out, cast(ExportFormat, job.export_format), publication=publication
    )
    try:
        notes = export(calibrated=job.calibrate).notes
    except InputError as refusal:
        if not job.calibrate:
            raise
        # Nobody is there to try again, and echoes that spoil a calibration do not spoil the samples.
        reason = str(refusal).removesuffix(". Export without --calibrate.")
        notes = [f"made without the antennas' offsets, as {reason}", *export().notes]
    return [f"Export: {note}." for note in notes]


def _train(job: Job, model: Path) -> None:
    from ...labelling import open_dataset
    from ...models.training.train import Options, train_to_file

    yield_processor()  # the next job may be recording
    with open_dataset(job.out) as data:
        train_to_file([data], model, Options())
