"""How other processes see a run and steer it: small files in the dataset's `live` folder.

The state folder lists the folders of all runs, so that the server finds them.
"""

import hashlib
import json
import os
from contextlib import suppress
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


@dataclass(frozen=True)
class KnownRun:
    """The latest run into a folder."""

    key: str
    folder: Path
    started_ns: int
    refusal: str = ""  # why it did not get as far as opening its dataset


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
    scenario: str = ""  # of a session: the one that is being taken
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


def run_key(folder: Path) -> str:
    """Files and web addresses name a run by this, so that no request can make the server open a path."""
    return hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:12]


def announce_run(folder: Path) -> Path:
    """Lists the folder among the known runs, and among the active ones until the returned file is deleted."""
    (folder / "live").mkdir(exist_ok=True)
    take_requests(folder)  # meant for an earlier run
    remember_run(folder)
    entry = state_folder("runs") / f"{run_key(folder)}.run"
    write_whole(entry, os.fsencode(folder.absolute()), durable=False)
    return entry


def announced_runs() -> dict[Path, Path]:
    """The folders of the runs that have not ended in good order, by their entries."""
    folders: dict[Path, Path] = {}
    for entry in state_folder("runs").glob("*.run"):
        with suppress(FileNotFoundError):  # it has just ended
            folders[entry] = Path(os.fsdecode(entry.read_bytes()))
    return folders


def active_runs() -> list[Path]:
    return sorted(
        folder for folder in announced_runs().values() if (status := read_status(folder)) and status.alive
    )


def remember_run(folder: Path, refusal: str = "", started_ns: int = 0) -> None:
    fields = {
        "folder": str(folder.resolve()),
        "started_ns": started_ns or clock.time_ns(),
        "refusal": refusal,
    }
    write_whole(state_folder("runs") / f"{run_key(folder)}.json", json.dumps(fields).encode())


def forget_run(key: str) -> None:
    (state_folder("runs") / f"{key}.json").unlink(missing_ok=True)


def known_runs() -> list[KnownRun]:
    """Every folder that a run has recorded into, or tried to. The latest is first."""
    runs: list[KnownRun] = []
    for entry in state_folder("runs").glob("*.json"):
        with suppress(OSError, ValueError, KeyError):
            fields = json.loads(entry.read_bytes())
            runs.append(KnownRun(entry.stem, Path(fields["folder"]), fields["started_ns"], fields["refusal"]))
    return sorted(runs, key=lambda run: -run.started_ns)
