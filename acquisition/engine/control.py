"""How other processes see a run and steer it: small files in the dataset's `live` folder."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import psutil
from pydantic import BaseModel, Field, ValidationError

from ...common import clock
from ...common.arrays import XY
from ...common.errors import InputError
from ...common.files import write_whole
from ...common.home import state_folder
from .holds import note_request

SILENT_S = 120

Request = Literal["pause", "resume", "stop", "accept-change"]
Ending = Literal["complete", "paused", "stopped", "incomplete"]


@dataclass(frozen=True)
class Outcome:
    """How a run ended. "paused" means that its time ran out."""

    state: Ending
    message: str
    missing: dict[str, int] = field(default_factory=dict[str, int])  # samples, by table


class TableStatus(BaseModel):
    name: str
    position_mm: XY | None = None  # in the room
    recorded: int = 0  # provisional or confirmed
    planned: int = 0
    lost: str | None = None  # why it was given up
    model_error_mm: float | None = None  # running mean
    deviation_mm: float | None = None  # in a session: of the latest estimate from the still one
    confidence: float | None = None  # of that estimate


class RunStatus(BaseModel):
    name: str
    rig: str
    simulated: bool = False
    state: Literal["running", "paused", "room-changed", "ended", "failed"] = "running"
    ending: Ending | None = None
    phase: str = "starting"
    message: str = ""
    pid: int = Field(default_factory=os.getpid)
    published_s: float = Field(default_factory=clock.monotonic)  # which all processes share
    updated_ns: int = 0  # UTC
    stalled_s: float = 0  # since the engine last came round its loop; a homing may take minutes
    time_left_s: float | None = None
    retaken: int = 0  # by this run
    tables: list[TableStatus] = []
    antenna_level_db: list[float] = []  # of the latest frame, mean over users
    csi_db: list[list[list[int]]] = []  # the latest frame, thinned: (tables, antennas, subcarriers)

    @property
    def recorded(self) -> int:
        return sum(table.recorded for table in self.tables)

    @property
    def planned(self) -> int:
        return sum(table.planned for table in self.tables)

    @property
    def alive(self) -> bool:
        try:
            exists = psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False
        fresh = abs(clock.monotonic() - self.published_s) < SILENT_S  # else its pid may be another's by now
        return exists and fresh and self.state not in ("ended", "failed")


def read_status(folder: Path) -> RunStatus | None:
    """The last status that a run published. It may have died since: see `alive`."""
    try:
        return RunStatus.model_validate_json((folder / "live" / "status.json").read_bytes())
    except (OSError, ValidationError):
        return None


def publish_status(folder: Path, status: RunStatus) -> None:
    write_whole(folder / "live" / "status.json", status.model_dump_json().encode(), durable=False)


def request(folder: Path, what: Request, *, by_person: bool = True) -> None:
    """What a person asks for is also noted where it outlives the run."""
    status = read_status(folder)
    if status is None or not status.alive:
        raise InputError(f"{folder}: no run is recording there")
    try:
        if by_person:
            note_request(folder, what, status.pid)
    finally:
        write_whole(folder / "live" / what, b"", durable=False)


def take_requests(folder: Path) -> list[Request]:
    """What has been asked since the last call, oldest first."""
    asked: list[Request] = [what for what in get_args(Request) if (folder / "live" / what).exists()]
    asked.sort(key=lambda what: (folder / "live" / what).stat().st_mtime_ns)
    for what in asked:
        (folder / "live" / what).unlink()
    return asked


def announce_run(folder: Path) -> Path:
    """Lists the folder among the active runs, until the returned file is deleted."""
    (folder / "live").mkdir(exist_ok=True)
    take_requests(folder)  # meant for an earlier run
    name = os.fsencode(folder.absolute())
    entry = state_folder("runs") / f"{hashlib.sha256(name).hexdigest()[:16]}.run"
    write_whole(entry, name, durable=False)
    return entry


def active_runs() -> list[Path]:
    folders: list[Path] = []
    for entry in state_folder("runs").glob("*.run"):
        try:
            folders.append(Path(os.fsdecode(entry.read_bytes())))
        except FileNotFoundError:  # it has just ended
            continue
    return sorted(folder for folder in folders if (status := read_status(folder)) and status.alive)
