"""The morning report: one HTML file with no script and no link to anything else."""

import logging
from contextlib import suppress
from pathlib import Path

from ...common import clock
from ...common.errors import InputError
from ...common.files import write_whole
from ..engine.control import read_status
from .overview import EVENT_TONES, STANDINGS, Overview, radio_view
from .rendering import render

log = logging.getLogger(__name__)

REPORT_NAME = "report.html"
MAX_EVENTS = 300


def report_html(folder: Path) -> str:
    overview, status = Overview(folder.absolute()), read_status(folder)
    events, spent_s = overview.history()
    return render(
        "report.html",
        overview=overview,
        status=status,
        standing=STANDINGS[overview.standing(status)],
        radio=radio_view(status),
        events=events[-MAX_EVENTS:],
        event_count=len(events),
        faults=[event for event in events if event["kind"] in EVENT_TONES][-MAX_EVENTS:],
        tones=EVENT_TONES,
        spent_s=spent_s,
        epochs=overview.metadata.epochs(),
        now_ns=clock.time_ns(),
    )


def write_report(folder: Path, path: Path | None = None) -> Path:
    if path and not path.parent.is_dir():
        raise InputError(f"{path}: there is no folder {path.parent}")
    path = path or folder / REPORT_NAME
    write_whole(path, report_html(folder).encode(errors="replace"))
    return path


def try_report(folder: Path) -> Path | None:
    """A report that cannot be written must not change how its command ended, nor leave an outdated one."""
    try:
        return write_report(folder)
    except Exception as error:
        log.warning("%s: no report was written: %s", folder, error)
        with suppress(OSError):
            (folder / REPORT_NAME).unlink(missing_ok=True)
        return None


def refresh_report(folder: Path, original: Path | None = None) -> None:
    """Rewrites the report of a dataset that has changed, if it has one. A mirror follows its `original`."""
    if any((each / REPORT_NAME).exists() for each in (folder, original or folder)):
        try_report(folder)
