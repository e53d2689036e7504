"""The live page's panels, drawn so cheaply that watching a run does not slow it."""

import hashlib
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from ..common import clock
from ..common.errors import CsirigError, InputError
from ..labelling.store import layout
from .engine.control import RunStatus, active_runs, read_status
from .monitoring.overview import EVENT_TONES, STANDINGS, Overview, radio_view
from .monitoring.rendering import panel
from .queue.forecast import outlooks
from .queue.jobs import Job, JobQueue

MAX_RUNS = 8
EVENTS = 9
ENDED_JOBS = 4
SHARE_OF_A_CORE = 0.005  # for reading all of a dataset's labels again


@dataclass(frozen=True)
class View:
    run: str  # empty if there is nothing to show
    drawn: str  # names the drawing of the slow panels
    panels: dict[str, str]  # HTML, by element id


@dataclass(frozen=True)
class _Drawing:
    overview: Overview
    panels: dict[str, str]
    moment: object  # a change of this makes it stale at once
    stale_s: float
    name: str


def run_key(folder: Path) -> str:
    """Requests name a run by this, so that none can make the server open a path."""
    return hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]


class LiveViews:
    def __init__(self, queue: JobQueue) -> None:
        self._queue = queue
        self._seen: list[Path] = []  # plain runs stay on the page after they end
        self._drawings: dict[Path, _Drawing] = {}
        self._lock = threading.Lock()

    def folders(self, jobs: list[Job]) -> dict[str, Path]:
        """By key; those that are recording come first."""
        active = [folder.resolve() for folder in active_runs()]
        self._seen = list(dict.fromkeys([*active, *self._seen]))[: MAX_RUNS + len(active)]
        known = dict.fromkeys([*self._seen, *(job.out for job in jobs)])
        folders = [folder for folder in known if (folder / layout.DATABASE).exists()]
        return {run_key(folder): folder for folder in folders[: MAX_RUNS + len(active)]}

    def folder(self, run: str) -> Path:
        if folder := self.folders(self._queue.jobs(ENDED_JOBS)).get(run):
            return folder
        raise InputError("that run is not on this page any more")

    def view(self, run: str = "", drawn: str = "") -> View:
        """Of `run`, or else of the first. Leaves out the slow panels if the caller has them as `drawn`."""
        jobs = self._queue.jobs(ENDED_JOBS)
        folders = self.folders(jobs)
        panels = {"queue": panel("queue", outlooks(jobs, clock.utc_s())), "runs": ""}
        for key in sorted(folders, key=lambda key: key != run):
            folder, status = folders[key], read_status(folders[key])
            try:
                drawing = self._drawing(folder, status, set(folders.values()))
                note = next((job.note for job in jobs if job.out == folder), "")
                panels |= _quick_panels(key, drawing.overview, status, note)
            except (CsirigError, FileNotFoundError):  # being created or deleted
                continue
            panels["runs"] = panel("runs", {key: path.name for key, path in folders.items()}, key)
            return View(key, drawing.name, panels | ({} if drawn == drawing.name else drawing.panels))
        return View("", "", panels)

    def _drawing(self, folder: Path, status: RunStatus | None, keep: set[Path]) -> _Drawing:
        # Between runs, a command such as `csirig reject` may change the dataset.
        changed_ns = 0 if status and status.alive else (folder / layout.DATABASE).stat().st_mtime_ns
        moment = (status and (status.pid, status.state, status.alive), changed_ns)
        with self._lock:
            drawing = self._drawings.get(folder)
            if not drawing or drawing.moment != moment or clock.monotonic() > drawing.stale_s:
                began_s = time.thread_time()
                overview = Overview(folder)
                panels = {name: panel(name, overview) for name in ("room", "checks", "errors", "drift")}
                rest_s = min((time.thread_time() - began_s) / SHARE_OF_A_CORE, 600)
                drawing = _Drawing(
                    overview, panels, moment, clock.monotonic() + rest_s, str(clock.monotonic_ns())
                )
                self._drawings = {path: kept for path, kept in self._drawings.items() if path in keep}
                self._drawings[folder] = drawing
            return drawing


def _quick_panels(run: str, overview: Overview, status: RunStatus | None, note: str) -> dict[str, str]:
    live = status if status and status.alive else None
    standing, radio = overview.standing(status), radio_view(status)
    return {
        "title": panel("title", overview, status, STANDINGS[standing], note),
        "controls": panel("controls", run, standing),
        "progress": panel("progress", overview, live),
        "room_heading": panel("room_heading", overview, live),
        "carriages": panel("carriages", overview, live),
        "tables": panel("tables", overview, live),
        "antennas": panel("antennas", radio),
        "csi": panel("csi", radio),
        "events": panel("events", overview.metadata.events(limit=EVENTS), EVENT_TONES),
    }
