"""The runs that recorded a dataset and how each ended, from the events that they stored."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ..store.lock import is_held
from ..store.metadata import Metadata
from .wording import table_named_once

RELEASED = "released"  # the event of a person's `csirig clear`
_KINDS = ("started", "ended", "failed", "safety-stop", "table-lost", RELEASED)
# What befell a recording, by the kind of its event or by its run's ending: what one is called.
INCIDENTS = {
    "safety-stop": "safety stop",
    "failed": "failed run",
    "killed": "killed run",
    "stopped": "stopped run",
    "table-lost": "lost table",
    "slip": "slip",
    "room-changed": "room change",
    "disturbance": "disturbance",
    "audit": "audit finding",
    "table-fault": "table fault",
    "station-fault": "station fault",
    "worker-fault": "worker fault",
    "hook-fault": "hook fault",
    "clock-stepped": "clock step",
}


@dataclass
class PastRun:
    event_id: int  # of its start
    started_ns: int
    # How a run that closed its dataset ended ("complete", "incomplete", "paused", "stopped"), or "failed" or
    # "safety-stop". One that stored no ending is "recording" or was "killed"; in a mirror, "unknown".
    ending: str = "killed"
    message: str = ""
    lost: dict[int, str] = field(default_factory=dict[int, str])  # why, by table
    released: bool = False  # from its safety stop

    @property
    def left_latched(self) -> bool:
        return self.ending == "safety-stop" and not self.released


def runs_of(metadata: Metadata) -> list[PastRun]:
    """Oldest first."""
    runs: list[PastRun] = []
    for event in metadata.events(kinds=_KINDS):
        if event["kind"] == "started":
            runs.append(PastRun(event["id"], event["time_ns"]))
        elif runs:
            _note(runs[-1], event)
    if runs and runs[-1].ending == "killed":
        if metadata.is_mirror:
            runs[-1].ending = "unknown"
        elif is_held(metadata.folder):
            runs[-1].ending = "recording"
    return runs


def _note(run: PastRun, event: dict[str, Any]) -> None:
    if event["kind"] == "table-lost":
        run.lost[event["table"]] = table_named_once(event["message"])
    elif event["kind"] == RELEASED:
        run.released = True
    else:
        run.ending = event["details"].get("state", "stopped") if event["kind"] == "ended" else event["kind"]
        run.message = event["message"]


def incidents_of(metadata: Metadata, runs: list[PastRun]) -> dict[str, int]:
    """How many of each kind in INCIDENTS there were, worst first. A killed run could store no event."""
    counts = Counter(run.ending for run in runs) | Counter(metadata.event_counts())
    return {kind: counts[kind] for kind in INCIDENTS if counts[kind]}
