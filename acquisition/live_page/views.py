"""The live page's panels, drawn so cheaply that watching a run does not slow it."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ...common import clock
from ...common.errors import CsirigError, InputError
from ..engine.control import RunStatus, forget_run, read_status
from ..monitoring.overview import EVENT_TONES, Overview, radio_view
from ..monitoring.rendering import panel, templates
from ..queue.jobs import JobQueue
from ..queue.outlook import Outlook, outlooks
from .advice import steps
from .carried import carried_panel
from .runs import ListedRun, Standing, ended_standing, judged_standing, list_runs, live_standing

ALL = "all"  # in place of a run's key
TABS = 5  # or more, while more are under way
SLOW_PANELS = ("room", "close_ups", "checks", "errors", "drift")  # they need every label
EVENTS = 9
ENDED_JOBS, ENDED_JOBS_BESIDE_A_RUN = 50, 3
DRAWINGS = 4  # that are kept, as several people may watch
SHARE_OF_A_CORE = 0.005  # for reading all of a dataset's labels again
READ_BYTES = 4_000_000  # of other runs' databases, for one request


@dataclass(frozen=True)
class View:
    layout: Literal["welcome", "all", "run", "no dataset"]
    run: str  # the key of the one that it shows, or ALL
    title: str
    panels: dict[str, str]  # HTML, by element id
    drawn: str = ""  # names the drawing of the slow panels


@dataclass(frozen=True)
class _Drawing:
    overview: Overview
    panels: dict[str, str]
    moment: object  # a change of this makes it stale at once
    stale_s: float
    name: str


class LiveViews:
    def __init__(self, queue: JobQueue) -> None:
        self._queue = queue
        self._drawings: dict[Path, _Drawing] = {}
        self._judged: dict[Path, tuple[object, Standing]] = {}  # ended runs, with their stamps
        self._lock = threading.Lock()
        for name in ("page.html", "page_panels.html", "panels.html"):  # compiled before anyone waits for them
            templates.get_template(name)

    def find(self, key: str) -> ListedRun:
        # The queue is asked last, so that Stop works even when it cannot be read.
        if run := _by_key(list_runs([]), key) or _by_key(list_runs(self._outlooks()), key):
            return run
        raise InputError("This computer knows no such run.")

    def forget(self, key: str) -> None:
        run = self.find(key)
        if run.stamp or run.live:
            raise InputError(f"{run.folder} holds a dataset, so it stays in the list.")
        forget_run(key)

    def view(self, key: str = "", drawn: str = "", *, hurried: bool = False) -> View:
        """Of that run, or else of the first. Leaves out the slow panels if the caller has them as `drawn`.

        A `hurried` caller does not wait for a large dataset that it has not asked for.
        """
        queue = self._outlooks()
        runs = list_runs(queue)
        present = [run for run in runs if run.stamp or run.refusal]
        key = key or next((run.key for run in present), "")
        chosen = _by_key(runs, key)
        tabs = [run for n, run in enumerate(present) if n < TABS or run.under_way]
        tabs += [chosen] if chosen and chosen not in tabs else []
        shown = self._view_of(chosen, key, drawn) if key not in ("", ALL) else None
        self._judge(tabs if shown else runs, hurried)
        ended = [each for each in queue if each.job.ended]
        jobs = [each for each in queue if not each.job.ended]
        keys = {run.folder: run.key for run in runs if run.stamp}
        panels = {
            "runs": _panel("tabs", [(run, self._standing(run)) for run in tabs], key),
            "queue": _panel("queue", jobs, ended[:ENDED_JOBS_BESIDE_A_RUN] if shown else ended, keys),
        }
        if shown:
            return View(shown.layout, key, shown.title, panels | shown.panels, shown.drawn)
        panels["list"] = _panel("run_list", [(run, self._standing(run)) for run in runs])
        return View("all" if present else "welcome", key, "Runs and queue", panels)

    def _outlooks(self) -> list[Outlook]:
        return outlooks(self._queue.jobs(ENDED_JOBS), clock.utc_s())

    def _standing(self, run: ListedRun) -> Standing:
        if run.live:
            return live_standing(run, run.live)
        stamp, judged = self._judged.get(run.folder, (None, None))
        return ended_standing(run, judged if stamp == run.stamp else None)

    def _judge(self, runs: Sequence[ListedRun], hurried: bool) -> None:
        """A long list fills over several requests."""
        left_bytes = READ_BYTES
        for run in runs:
            if run.live or not run.stamp or self._judged.get(run.folder, (None,))[0] == run.stamp:
                continue
            if run.database_bytes > left_bytes and (hurried or left_bytes < READ_BYTES):
                continue
            left_bytes -= run.database_bytes
            try:
                standing = judged_standing(Overview(run.folder), read_status(run.folder))
            except Exception as error:
                standing = _unreadable(error)
            self._judged[run.folder] = run.stamp, standing

    def _view_of(self, run: ListedRun | None, key: str, drawn: str) -> View:
        if not run:
            standing = Standing("Unknown", "calm", "This computer knows no run by that link.")
            return View("no dataset", key, standing.word, {"about": _panel("no_dataset", None, standing)})
        if run.stamp:
            status = run.live or read_status(run.folder)
            try:
                drawing = self._drawing(run)
                if not run.live:
                    self._judged[run.folder] = run.stamp, judged_standing(drawing.overview, status)
                standing = self._standing(run)
                panels = _quick_panels(run, drawing.overview, status, standing)
                panels |= {} if drawn == drawing.name else drawing.panels
                return View("run", key, _title(run, standing), panels, drawing.name)
            except Exception as error:
                self._judged[run.folder] = run.stamp, _unreadable(error)
        standing = self._standing(run)
        about = _panel("no_dataset", run, standing)
        return View("no dataset", key, _title(run, standing), {"about": about})

    def _drawing(self, run: ListedRun) -> _Drawing:
        moment = (run.live.pid, run.live.state) if run.live else run.stamp
        with self._lock:
            drawing = self._drawings.pop(run.folder, None)
            if not drawing or drawing.moment != moment or clock.monotonic() > drawing.stale_s:
                began_s = time.thread_time()
                overview = Overview(run.folder)
                panels = {name: panel(name, overview) for name in SLOW_PANELS}
                rest_s = min((time.thread_time() - began_s) / SHARE_OF_A_CORE, 600)
                drawing = _Drawing(
                    overview, panels, moment, clock.monotonic() + rest_s, str(clock.monotonic_ns())
                )
            self._drawings = dict([*self._drawings.items(), (run.folder, drawing)][-DRAWINGS:])
            return drawing


def _by_key(runs: Sequence[ListedRun], key: str) -> ListedRun | None:
    return next((run for run in runs if run.key == key), None)


def _title(run: ListedRun, standing: Standing) -> str:
    return f"{standing.loss or standing.word} · {run.label}"


def _unreadable(error: Exception) -> Standing:
    """Whatever is wrong with one dataset, the other runs must stay in reach."""
    told = str(error) if isinstance(error, CsirigError | OSError) else repr(error)
    return Standing("Cannot be read", "bad", told)


def _panel(name: str, *values: Any) -> str:
    """One macro of the page's own."""
    return getattr(templates.get_template("page_panels.html").module, name)(*values)


def _quick_panels(
    run: ListedRun, overview: Overview, status: RunStatus | None, standing: Standing
) -> dict[str, str]:
    flagged = {antenna for found in overview.judgement.flagged_antennas.values() for antenna in found}
    live, radio = run.live, radio_view(status, flagged)
    job = run.queued and run.queued.job
    notes = [live and live.scenario, job and f"job {job.id}", job and job.note]
    return {
        "title": panel("title", overview, status, standing[:2], " · ".join(filter(None, notes))),
        "controls": _panel("controls", run, overview.setup.name),
        "answers": panel("answers", overview, live, _panel("steps", steps(run, overview.judgement))),
        "figures": panel("figures", overview, live),
        "carried": carried_panel(run.folder, overview.setup, live),
        "room_heading": panel("room_heading", overview, live),
        "carriages": panel("carriages", overview, live),
        "tables": panel("tables", overview, live),
        "antennas": panel("antennas", radio),
        "csi": panel("csi", radio),
        "events": panel("events", overview.metadata.events(limit=EVENTS), EVENT_TONES),
        "folder": _panel("folder", run),
    }
