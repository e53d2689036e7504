"""How each job stands at this moment, for the list and the page.

The queue stores what has happened to a job. What keeps it waiting is looked up afresh, so it is never stale.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...common.errors import InputError
from ..devices.interlock import Interlock
from ..engine.control import RunStatus, active_runs, read_status
from ..rig_file import load_rig
from .forecast import Forecast, forecast, in_words
from .job_files import RIG_FILE
from .jobs import Job, JobState

Standing = JobState | Literal["paused", "safety stop"]


@dataclass(frozen=True)
class Latch:
    """A safety stop that nobody has cleared."""

    rig_name: str
    reason: str
    command: str  # that clears it

    def __str__(self) -> str:
        return f"rig {self.rig_name} is stopped: {self.reason}. Inspect it, then run `{self.command}`"


@dataclass(frozen=True)
class Outlook:
    job: Job  # as far along as it is now
    standing: Standing
    text: str  # what has happened, and what is to come
    expected: Forecast | None  # none while it waits for a person
    latch: Latch | None  # of its rig


def live_runs() -> dict[Path, RunStatus]:
    statuses = {folder.resolve(): read_status(folder) for folder in active_runs()}
    return {folder: status for folder, status in statuses.items() if status}


def latch_of(job: Job) -> Latch | None:
    try:
        interlock = Interlock(load_rig(job.files / RIG_FILE))
        reason = interlock.latched()
    except InputError:  # the job's own process will say so
        return None
    return Latch(job.rig_name, reason, interlock.command("clear")) if reason else None


def rival_of(job: Job, runs: Iterable[RunStatus]) -> str:
    rival = next((run for run in runs if run.rig == job.rig_name), None)
    return f"rig {job.rig_name} is busy with {rival.name}" if rival else ""


def outlooks(jobs: Sequence[Job], now_s: float) -> list[Outlook]:
    runs = live_runs()
    jobs = [_up_to_date(job, runs.get(job.out)) for job in jobs]
    queued = {job.out for job in jobs if job.state == "running" or job.worker_pid}
    plain = [run for folder, run in runs.items() if folder not in queued]
    latches = {
        rig: latch_of(job) for rig, job in {job.rig_name: job for job in jobs if job.needs_rig}.items()
    }
    paused = {run.rig: run for run in runs.values() if run.state != "running"}
    free_s = {run.rig: now_s + (run.time_left_s or 0) for run in plain}
    expected = forecast(
        [
            job.model_copy(update={"start_s": max(job.start_s, free_s.get(job.rig_name, 0))})
            for job in jobs
            if not latches.get(job.rig_name) and job.rig_name not in paused
        ],
        now_s,
    )
    return [
        _outlook(
            job,
            latches[job.rig_name] if job.needs_rig else None,
            paused.get(job.rig_name) if job.needs_rig else None,
            rival_of(job, plain) if job.needs_rig and job.state == "waiting" else "",
            expected.get(job.id),
        )
        for job in jobs
    ]


def _outlook(
    job: Job, latch: Latch | None, paused: RunStatus | None, rival: str, expected: Forecast | None
) -> Outlook:
    standing, future = job.state, in_words(job, expected) if expected else ""
    release = f"`csirig queue release {job.id}` lets it carry on"
    if latch and job.safety_stop:
        standing, future = "safety stop", f"{latch}; after that, {release}"
    elif latch:
        future = str(latch)
    elif job.safety_stop:
        future = f"the stop has been cleared, so {release}"
    elif paused and job.state == "running":
        standing, future = "paused", "it waits for a person"
    elif paused and job.state == "waiting":
        future = f"{paused.name} is paused on its rig"
    past = "" if standing == "safety stop" else job.message
    text = "; ".join(filter(None, [past, "" if paused else rival, future]))
    return Outlook(job, standing, text, expected, latch)


def _up_to_date(job: Job, status: RunStatus | None) -> Job:
    if job.state != "running" or not status or not status.planned:
        return job
    measured = status.recorded / status.planned
    # The run knows its own pace better than the estimate did.
    duration_s = (
        status.time_left_s / (1 - measured) if status.time_left_s and measured < 1 else job.duration_s
    )
    return job.model_copy(update={"measured": measured, "duration_s": duration_s})
