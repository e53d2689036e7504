"""The queue: jobs in SQLite, shared by the commands, the server and the page."""

import sqlite3
from collections.abc import Generator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo

import filelock
from pydantic import BaseModel, ConfigDict

from ...common.errors import InputError, StoreError
from ...common.home import state_folder
from ...labelling.store.disk import network_drive
from ..engine.holds import Hold, Order, clear_hold, read_hold
from .windows import Timetable, parse_window

# Step n takes a file from version n to n + 1. Append only; a new field of Job needs just a default.
MIGRATIONS = (
    "CREATE TABLE jobs (id INTEGER PRIMARY KEY AUTOINCREMENT, ended INTEGER NOT NULL, job TEXT NOT NULL)",
)
MAX_OPEN_JOBS = 200
SHORTEST_NIGHT_S = 180  # in less, a run would only home

JobState = Literal["waiting", "running", "held", "done", "failed", "cancelled"]
ENDED: tuple[JobState, ...] = ("done", "failed", "cancelled")


class Job(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: int = 0
    name: str
    note: str = ""
    kind: Literal["campaign", "session"] = "campaign"
    rig_name: str
    files: Path  # the queue's own copies: job.toml, rig.toml and what they name
    out: Path
    priority: int = 0
    place: int = 0  # among jobs of one priority
    start_s: float = 0
    windows: tuple[str, ...] = ()
    zone: str = "UTC"
    train: Path | None = None
    export: Path | None = None
    export_format: str = "hdf5"
    calibrate: bool = False  # the export
    mirror: Path | None = None
    samples: int = 0
    duration_s: float = 0
    disk_bytes: int = 0
    shortest_night_s: float = SHORTEST_NIGHT_S  # a session needs room for a whole take

    state: JobState = "waiting"
    message: str = ""
    measured: float = 0  # the share of the samples that the last night left in the store
    recorded: bool = False
    chores_due: bool = False  # a night has begun whose report and mirror are not made yet
    failures: int = 0  # since the last night that ended well
    retry_s: float = 0
    worker_pid: int | None = None
    held_with_rig: bool = False  # only because a person stopped or paused another run on its rig
    safety_stop: bool = False  # one is why it is held
    waits_for: Path | None = None  # the folder of a run outside the queue that has its rig

    @cached_property
    def timetable(self) -> Timetable:
        return Timetable(tuple(map(parse_window, self.windows)), ZoneInfo(self.zone))

    @property
    def ended(self) -> bool:
        return self.state in ENDED

    @property
    def needs_rig(self) -> bool:
        return not self.ended and not self.recorded

    def pending_hold(self) -> Hold | None:
        """A person's stop or pause that has not yet become the job's state."""
        return read_hold(self.files) or read_hold(self.out)

    def clear_pending_hold(self) -> None:
        clear_hold(self.files)
        clear_hold(self.out)

    @property
    def turn(self) -> tuple[int, int, int]:
        return -self.priority, self.place, self.id


class JobQueue:
    """Each call has its own connection and transaction, so any thread or process may use it."""

    def __init__(self) -> None:
        self.folder = state_folder("queue").absolute()
        self.path = self.folder / "queue.sqlite"
        if kind := network_drive(self.folder):
            raise StoreError(
                f"{self.folder}: on a network drive ({kind}), where the queue's locks are not safe. Set "
                "CSIRIG_HOME to a folder on a local disk, and move what is in "
                f"{self.folder.parent} there"
            )
        with self._transaction() as database:
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > len(MIGRATIONS):
                raise StoreError(f"{self.path}: written by a later csirig; upgrade this one")
            for reached, step in enumerate(MIGRATIONS[version:], version + 1):
                database.execute(step)
                database.execute(f"PRAGMA user_version = {reached}")

    @contextmanager
    def _transaction(self, begin: str = "BEGIN IMMEDIATE") -> Generator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as database, database:
                database.execute(begin)
                yield database
        except sqlite3.Error as error:
            raise StoreError(f"{self.path}: {error}") from error

    def jobs(self, ended: int = 0) -> list[Job]:
        """Those with work left, in the order of their turns; then the newest `ended` others."""
        with self._transaction("BEGIN") as database:
            return _open_jobs(database) + _select(database, "ended ORDER BY id DESC LIMIT ?", ended)

    def get(self, job_id: int) -> Job:
        with self._transaction("BEGIN") as database:
            return _get(database, job_id)

    def add(self, job: Job) -> Job:
        with self._transaction() as database:
            others = _open_jobs(database)
            if len(others) >= MAX_OPEN_JOBS:
                raise InputError(f"the queue holds its limit of {MAX_OPEN_JOBS} jobs; cancel some")
            _refuse_shared_folder(job, others)
            job_id = database.execute("INSERT INTO jobs (ended, job) VALUES (0, '')").lastrowid
            return _put(database, job, id=job_id, place=max((other.place for other in others), default=0) + 1)

    def update(self, job_id: int, **changes: Any) -> Job:
        with self._transaction() as database:
            return _put(database, _get(database, job_id), **changes)

    def advance(self, job_id: int, expected: JobState, **changes: Any) -> Job | None:
        """Changes the job unless a person has meanwhile taken it out of the `expected` state."""
        with self._transaction() as database:
            job = _get(database, job_id)
            return _put(database, job, **changes) if job.state == expected else None

    def hold(self, job_id: int) -> Job:
        with self._transaction() as database:
            allowed: tuple[JobState, ...] = ("waiting", "running", "held")
            return _order(database, job_id, allowed, state="held", message="held by a person")

    def cancel(self, job_id: int) -> Job:
        with self._transaction() as database:
            allowed: tuple[JobState, ...] = ("waiting", "running", "held", "failed", "cancelled")
            return _order(database, job_id, allowed, state="cancelled", message="what it measured is kept")

    def release(self, job_id: int) -> Job:
        """With it go the jobs that were held only for their rig's sake."""
        with self._transaction() as database:
            allowed: tuple[JobState, ...] = ("held", "failed", "cancelled", "waiting")
            fresh = {"state": "waiting", "message": "", "failures": 0, "retry_s": 0, "waits_for": None}
            job = _order(database, job_id, allowed, **fresh)
            others = _open_jobs(database)
            _refuse_shared_folder(job, others)
            for other in others:
                if other.rig_name == job.rig_name and other.held_with_rig:
                    _order(database, other.id, ("held",), **fresh)
            job.clear_pending_hold()
            return job

    def hold_rig(self, rig_name: str, run_name: str, order: Order, job_id: int | None = None) -> list[Job]:
        """A person stopped or paused a run, that of `job_id` if it was queued. Gives the jobs now held."""
        done, held = {"stop": "stopped", "pause": "paused"}[order], list[Job]()
        with self._transaction() as database:
            for job in _open_jobs(database):
                own = job.id == job_id
                if job.rig_name == rig_name and job.needs_rig and (job.state != "held" or own):
                    cause = f"a person {done} it" if own else f"a person {done} {run_name} on its rig"
                    message = f"{cause}; `csirig queue release {job.id}` lets the tables move again"
                    changes = {"message": message, "held_with_rig": not own, "waits_for": None}
                    changed = _put(database, job, state="held", **changes)
                    held += [changed] if job.state != "held" else []
        return held

    def move(self, job_id: int, position: int) -> Job:
        """Puts the job at `position` (1 is first), with a priority that lets it stand there."""
        with self._transaction() as database:
            job = _get(database, job_id)
            order = [other for other in _open_jobs(database) if other.id != job_id and not other.ended]
            if job.ended:
                raise InputError(f"job {job_id} is {job.state}, and so has no place in the queue")
            if not 1 <= position <= len(order) + 1:
                raise InputError(f"position {position}: the queue has positions 1 to {len(order) + 1}")
            ahead, behind = order[: position - 1], order[position - 1 :]
            priority = min([job.priority, *(other.priority for other in ahead)])
            priority = max([priority, *(other.priority for other in behind)])
            for place, other in enumerate([*ahead, job, *behind], 1):
                _put(database, other, place=place)
            return _put(database, job, place=position, priority=priority)


@contextmanager
def only_server() -> Generator[None]:
    try:
        held = _server_lock().acquire(timeout=1)
    except filelock.Timeout:
        raise InputError("another `csirig serve` is working this queue; stop it first") from None
    with held:
        yield


def server_is_running() -> bool:
    try:
        with _server_lock().acquire(timeout=0):
            return False
    except filelock.Timeout:
        return True


def _server_lock() -> filelock.BaseFileLock:
    return filelock.FileLock(state_folder("queue") / "server.lock")


def _order(database: sqlite3.Connection, job_id: int, allowed: tuple[JobState, ...], **changes: Any) -> Job:
    job = _get(database, job_id)
    if job.state not in allowed:
        raise InputError(f"job {job_id} is {job.state}, so it cannot become {changes['state']}")
    return _put(database, job, held_with_rig=False, safety_stop=False, **changes)


def _refuse_shared_folder(job: Job, others: list[Job]) -> None:
    for other in others:
        if other.id == job.id or other.ended:
            continue
        for path in {job.out, job.train, job.export} & {other.out, other.train, other.export} - {None}:
            raise InputError(f"{path}: job {other.id} writes there already; give another path")


def _select(database: sqlite3.Connection, condition: str, *values: int) -> list[Job]:
    rows = database.execute(f"SELECT job FROM jobs WHERE {condition}", values)
    folder = state_folder("queue").absolute()
    return [_with_its_files(Job.model_validate_json(text), folder) for (text,) in rows]


def _with_its_files(job: Job, folder: Path) -> Job:
    """The state folder may have been moved since the job was added."""
    moved = folder / job.files.name
    return job.model_copy(update={"files": moved}) if moved != job.files and moved.is_dir() else job


def _open_jobs(database: sqlite3.Connection) -> list[Job]:
    return sorted(_select(database, "NOT ended"), key=lambda job: job.turn)


def _get(database: sqlite3.Connection, job_id: int) -> Job:
    if not (0 < job_id < 2**63 and (found := _select(database, "id = ?", job_id))):
        raise InputError(f"there is no job {job_id}; `csirig queue list` shows the numbers")
    return found[0]


def _put(database: sqlite3.Connection, job: Job, **changes: Any) -> Job:
    job = job.model_copy(update=changes)
    ended = job.ended and not job.chores_due and not job.worker_pid
    database.execute(
        "UPDATE jobs SET ended = ?, job = ? WHERE id = ?", (ended, job.model_dump_json(), job.id)
    )
    return job
