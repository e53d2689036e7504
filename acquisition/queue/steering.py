"""A person's pause, resume, stop or clearing, for the command and the page alike."""

from pathlib import Path

from ...common.errors import InputError, StoreError
from ..engine.control import Request, request
from ..engine.holds import note_request
from .jobs import JobQueue


def steer(folder: Path, what: Request) -> str:
    """Gives a sentence for that person, if the order did more than reach a run."""
    try:
        request(folder, what)
        return ""
    except InputError:
        # A job that is starting up, or is between two tries, has no run to hear it, but is about to move.
        if what not in ("stop", "pause"):
            raise
        queue, out = JobQueue(), folder.resolve()
        job = next((job for job in queue.jobs() if job.out == out and job.needs_rig), None)
        if not job:
            raise
    note_request(job.files, what, pid=0)
    queue.hold_rig(job.rig_name, job.name, what, job.id)
    return f"Job {job.id} is held. `csirig queue release {job.id}` lets it carry on."


def jobs_after_clearing(rig_name: str) -> list[str]:
    """What whoever has cleared a safety stop must know of the queue."""
    try:
        jobs = [job for job in JobQueue().jobs() if job.rig_name == rig_name and job.needs_rig]
    except StoreError:  # then no server works it either
        return []
    held = "is still held. `csirig queue release {}` lets it carry on."
    waits = "waits for this rig. Stand clear: it starts as soon as its window is open."
    return [
        f"Job {job.id}, {job.name}, {held.format(job.id) if job.safety_stop else waits}"
        for job in jobs
        if job.safety_stop or job.state == "waiting"
    ]
