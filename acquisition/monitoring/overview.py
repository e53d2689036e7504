"""What the page and the report say about a dataset. It reads labels and verdicts, never CSI."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...labelling.curation.summary_text import describe_take
from ...labelling.records import LIVE, State
from ...labelling.store.metadata import Metadata
from ...labelling.takes import excused, stored_takes
from ..engine.control import RunStatus
from ..engine.events import Event
from .charts import Timeline, chart, heat_maps
from .room_map import RoomMap
from .sample_counts import Tally

IN_PLACE = "in place"  # the verdict on a reference that was found as surveyed
WEAK_DB, DEAD_DB = -15, -25  # against the median antenna
EVENT_TONES: dict[str, str] = {
    **dict.fromkeys((Event.TABLE_FAULT, Event.STATION_FAULT, Event.WORKER_FAULT, Event.HOOK_FAULT), "warn"),
    **dict.fromkeys((Event.SLIP, Event.DISTURBANCE, Event.ROOM_CHANGED, Event.AUDIT), "warn"),
    **dict.fromkeys((Event.TABLE_LOST, Event.SAFETY_STOP, Event.FAILED), "bad"),
}
# A run's state or ending: its word on the page, and its tone.
STANDINGS = {
    "running": ("Recording", "good"),
    "paused": ("Paused", "warn"),
    "room-changed": ("The room has changed", "warn"),
    "failed": ("Failed", "bad"),
    "died": ("Interrupted", "bad"),
    "complete": ("Complete", "good"),
    "incomplete": ("Incomplete", "bad"),
    "unfinished": ("Unfinished", "calm"),
}


@dataclass(frozen=True)
class TableRow:
    name: str
    planned: int
    confirmed: int
    provisional: int
    rejected: int
    error_mm: float | None
    smallest_slip_mm: float | None
    gaps: int  # slots that a session missed

    @property
    def missing(self) -> int:
        return max(0, self.planned - self.confirmed - self.provisional - self.gaps)


class Overview:
    def __init__(self, folder: Path) -> None:
        self.metadata = metadata = Metadata(folder)
        self.setup = setup = metadata.setup
        tally = Tally(metadata)
        rejected, reasons = metadata.rejected()
        references = metadata.references()
        self.room = RoomMap(setup, lambda: metadata.label_blocks(*LIVE), rejected, metadata.arrays("plan"))
        self.reasons = Counter(
            re.sub(r"(?<![\w.])-?\d[\d.,]*", "…", reason) for reason in reasons
        ).most_common()
        times_ns, errors = tally.times_ns, tally.errors
        self.span_ns = (int(times_ns.min()), int(times_ns.max())) if len(times_ns) else None
        self.by_scenario: list[int] = tally.by_scenario.tolist()
        takes = stored_takes(metadata)
        self.takes = {take.scenario: describe_take(take.summary()) for take in takes}
        spent_s: dict[str, float] = metadata.fact("time_spent_s") or {}
        self.spent_s = Counter(spent_s).most_common()

        timeline = Timeline(np.concatenate([times_ns, references["time_ns"]]))
        self.error_mm, self.predicted = tally.mean_error_mm(), int(errors["samples"].sum())
        self.error_chart = chart(timeline, errors["time_ns"], errors["error_mm"], errors["table"])
        doubted = references["verdict"] != IN_PLACE
        self.drift_chart = chart(
            timeline,
            references["time_ns"],
            np.linalg.norm(references["displacement_mm"], axis=1),
            references["table"],
            marked=doubted,
        )
        self.visits, self.doubts = len(references), int(doubted.sum())

        slips_mm: dict[str, float] = metadata.fact("slip_sensitivity_mm") or {}
        self.tables = [
            TableRow(
                name=table.name,
                planned=table.planned,
                confirmed=int(tally.by_table[State.CONFIRMED][index]),
                provisional=int(tally.by_table[State.PROVISIONAL][index]),
                rejected=int(np.count_nonzero(rejected["table"] == index)),
                error_mm=tally.mean_error_mm(index),
                smallest_slip_mm=slips_mm.get(table.name),
                gaps=excused(takes, table.name),
            )
            for index, table in enumerate(setup.tables)
        ]

    def total(self, column: str) -> int:
        return sum(getattr(row, column) for row in self.tables)

    def standing(self, status: RunStatus | None) -> str:
        """A key of STANDINGS. The store, not the last run's word, says whether the dataset is whole."""
        if status and status.alive:
            return status.state
        if status and status.state == "failed":
            return "failed"
        if status and status.state != "ended":
            return "died"
        if not self.total("missing") and not self.total("provisional"):
            return "complete"
        return "incomplete" if status and status.ending == "incomplete" else "unfinished"


def radio_view(status: RunStatus | None) -> dict[str, Any] | None:
    """The antennas' levels and the CSI of a run's latest frame."""
    if not status or not status.antenna_level_db or not status.csi_db:
        return None
    levels_db: list[float] = (np.array(status.antenna_level_db) - np.median(status.antenna_level_db)).tolist()
    pictures, low_db, high_db = heat_maps(np.array(status.csi_db))
    paths = dict.fromkeys(("good", "warn", "bad"), "")
    for antenna, db in enumerate(levels_db):
        tone = "bad" if db < DEAD_DB else "warn" if db < WEAK_DB else "good"
        paths[tone] += f"M{antenna} 40h.72v-{min(max(db + 30, 2), 40):.1f}h-.72z"
    return {
        "count": len(levels_db),
        "paths": paths,
        "weak": [antenna for antenna, db in enumerate(levels_db) if db < WEAK_DB],
        "spread_db": (min(levels_db), max(levels_db)),
        "pictures": list(zip((table.name for table in status.tables), pictures, strict=False)),
        "scale_db": (low_db, high_db),
    }
