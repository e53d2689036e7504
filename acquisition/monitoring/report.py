"""The morning report: one HTML file with no script and no link to anything else."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...common import clock
from ...common.errors import CsirigError, InputError
from ...common.files import write_whole
from ...labelling.curation.history import RELEASED, runs_of
from ...labelling.curation.summary_text import describe_take
from ...labelling.store.layout import REPORT
from ...labelling.store.metadata import Metadata
from ...labelling.takes import Take
from ..engine.control import read_status
from .charts import progress_chart, ticks
from .overview import EVENT_TONES, STANDINGS, Overview, radio_view
from .rendering import render

log = logging.getLogger(__name__)

MAX_EVENTS = 300


def report_html(folder: Path) -> str:
    overview, status = Overview(folder.absolute()), read_status(folder)
    judgement, (events, spent_s) = overview.judgement, overview.history()
    faults = [event for event in events if event["kind"] in EVENT_TONES]
    events_ns, faults_ns = (np.array([e["time_ns"] for e in each], np.int64) for each in (events, faults))
    share_done = judgement.counts.recorded / max(judgement.counts.planned, 1)
    return render(
        "report.html",
        overview=overview,
        status=status,
        standing=STANDINGS[overview.standing(status)],
        radio=radio_view(status, {each for found in judgement.flagged_antennas.values() for each in found}),
        events=events[-MAX_EVENTS:],
        event_count=len(events),
        faults=faults[-MAX_EVENTS:],
        fault_count=len(faults),
        tones=EVENT_TONES,
        spent_s=spent_s,
        progress=progress_chart(overview.sample_times_ns, share_done, events_ns, faults_ns),
        takes={take.scenario: _take_view(take) for take in judgement.takes},
        flights=overview.metadata.fact("flying") or [],
        epochs=overview.metadata.epochs(),
        now_ns=clock.time_ns(),
    )


def _take_view(take: Take) -> dict[str, Any]:
    summary, gaps = take.summary(), np.concatenate([np.empty(0), *take.gaps.values()])
    return summary | {"text": describe_take(summary), "ticks": ticks((gaps + 0.5) / take.record.slots)}


def write_report(folder: Path, path: Path | None = None) -> Path:
    if path and not path.parent.is_dir():
        raise InputError(f"{path}: there is no folder {path.parent}")
    path = path or folder / REPORT
    write_whole(path, report_html(folder).encode(errors="replace"))
    return path


def try_report(folder: Path) -> Path | None:
    """A report that cannot be written must not change how its command ended, nor leave an outdated one."""
    try:
        return write_report(folder)
    except Exception as error:
        log.warning("%s: no report was written: %s", folder, error)
        with suppress(OSError):
            (folder / REPORT).unlink(missing_ok=True)
        return None


def refresh_report(folder: Path, original: Path | None = None) -> None:
    """Rewrites the report of a dataset that has changed, if it has one. A mirror follows its `original`."""
    if any((each / REPORT).exists() for each in (folder, original or folder)):
        try_report(folder)


def note_release(folder: Path) -> None:
    """After `csirig clear`: if this dataset's last run ended in a safety stop, it stops asking for that."""
    from ...labelling.store.writer import Store

    try:
        metadata = Metadata(folder)
        if metadata.is_mirror or not any(run.left_latched for run in runs_of(metadata)[-1:]):
            return
        with Store.open_existing(folder) as store:
            store.log(RELEASED, "the safety stop was released")
    except CsirigError as error:
        log.warning("%s: the release is not noted there: %s", folder, error)
    refresh_report(folder)
