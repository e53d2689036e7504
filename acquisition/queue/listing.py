"""The queue, for a terminal or a program."""

from dataclasses import asdict
from typing import Any

from ...common import clock
from ..monitoring.rendering import duration, percent
from .jobs import Job, server_is_running
from .outlook import Outlook, outlooks


def listing(jobs: list[Job], only: int | None = None) -> tuple[list[dict[str, Any]], str]:
    shown = [each for each in outlooks(jobs, clock.utc_s()) if only in (None, each.job.id)]
    rows = [
        each.job.model_dump(mode="json")
        | {
            "standing": each.standing,
            "outlook": each.text,
            "forecast": each.expected and asdict(each.expected),
        }
        for each in shown
    ]
    paragraphs = [_paragraph(each) for each in shown] or ["The queue is empty."]
    if any(each.job.state in ("waiting", "running") for each in shown) and not server_is_running():
        paragraphs.append("Nothing is working the queue: start `csirig serve`.")
    return rows, "\n\n".join(paragraphs)


def _paragraph(outlook: Outlook) -> str:
    job = outlook.job
    when = f"{'; '.join(job.windows)} {job.zone}" if job.windows else "any time"
    start = f", from {job.timetable.stamp(job.start_s)}" if job.start_s else ""
    lines = [
        f"Job {job.id}: {job.name} ({outlook.standing}, {percent(job.measured, 1)} measured)",
        f"{job.samples:,} samples on rig {job.rig_name}, {duration(job.duration_s)}, into {job.out}",
        f"{when}{start}, priority {job.priority}",
        job.note,
        outlook.text,
    ]
    printable = (
        "".join(letter if letter.isprintable() else " " for letter in line) for line in lines if line
    )
    return "\n  ".join(printable)
