"""The queue, for a terminal or a program."""

from dataclasses import asdict
from typing import Any

from ...common import clock
from ..monitoring.rendering import duration, percent
from .forecast import forecast, outlooks
from .jobs import Job, server_is_running


def listing(jobs: list[Job], only: int | None = None) -> tuple[list[dict[str, Any]], str]:
    now_s = clock.utc_s()
    described = outlooks(jobs, now_s)
    expected = {
        job_id: asdict(each) for job_id, each in forecast([job for job, _ in described], now_s).items()
    }
    shown = [(job, outlook) for job, outlook in described if only in (None, job.id)]
    rows = [
        job.model_dump(mode="json") | {"outlook": text, "forecast": expected.get(job.id)}
        for job, text in shown
    ]
    paragraphs = [_paragraph(job, outlook) for job, outlook in shown] or ["The queue is empty."]
    if any(job.state in ("waiting", "running") for job, _ in shown) and not server_is_running():
        paragraphs.append("Nothing is working the queue: start `csirig serve`.")
    return rows, "\n\n".join(paragraphs)


def _paragraph(job: Job, outlook: str) -> str:
    when = f"{'; '.join(job.windows)} {job.zone}" if job.windows else "any time"
    start = f", from {job.timetable.stamp(job.start_s)}" if job.start_s else ""
    lines = [
        f"Job {job.id}: {job.name} ({job.state}, {percent(job.measured, 1)} measured)",
        f"{job.samples:,} samples on rig {job.rig_name}, {duration(job.duration_s)}, into {job.out}",
        f"{when}{start}, priority {job.priority}",
        job.note,
        outlook,
    ]
    printable = (
        "".join(letter if letter.isprintable() else " " for letter in line) for line in lines if line
    )
    return "\n  ".join(printable)
